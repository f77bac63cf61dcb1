/* passive SCENARIO DIRECTORY: the last rank is the target, and takes no part in what the one before it does. */
#include <sched.h>
#include <stddef.h>

#include "helper.h"
#include "outside.h"

#define TARGET (ranks - 1)
#define ORIGIN (ranks - 2)

enum { LONG = 1 << 20, WORDS = LONG / sizeof(int64_t) };

/* The window's contents. */
typedef struct {
    int64_t counter, flag;
    int64_t sums[WORDS];
    uint8_t bytes[LONG];
} contents;

#define AT(field) TARGET, w->at[TARGET] + (MPI_Aint) offsetof(contents, field)

/* The origin's work in a round. Rounds count from 0 in each window. */
static void operate(const window *w, int round)
{
    static int64_t addends[WORDS];
    uint8_t *out = filled(LONG, round), *in = blank(LONG);
    int64_t old = -1;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, TARGET, 0, w->win);
    MPI_Fetch_and_op(&(int64_t){1}, &old, MPI_INT64_T, AT(counter), MPI_SUM, w->win);
    MPI_Win_unlock(TARGET, w->win);
    require(old == round, "fetched a wrong counter", old);

    for (int i = 0; i < WORDS; i++) {
        addends[i] = i;
    }
    MPI_Win_lock_all(0, w->win);
    MPI_Put(out, LONG, MPI_BYTE, AT(bytes), LONG, MPI_BYTE, w->win);
    MPI_Accumulate(addends, WORDS, MPI_INT64_T, AT(sums), WORDS, MPI_INT64_T, MPI_SUM, w->win);
    MPI_Win_flush(TARGET, w->win);
    MPI_Get(in, LONG, MPI_BYTE, AT(bytes), LONG, MPI_BYTE, w->win);
    MPI_Win_unlock_all(w->win);
    verify(in, LONG, round);
    free(out);
}

/* The target's check of that, which it makes before it enters MPI again. */
static void inspect(const window *w, int round)
{
    const contents *own = (contents *) w->memory;
    require(own->counter == round + 1, "wrong counter", own->counter);
    for (int i = 0; i < WORDS; i++) {
        require(own->sums[i] == (int64_t) i * (round + 1), "wrong sum", i);
    }
    verify(memcpy(blank(LONG), own->bytes, LONG), LONG, round);
}

static void set_flag(const window *w, int64_t value)
{
    MPI_Win_lock(MPI_LOCK_SHARED, TARGET, 0, w->win);
    MPI_Accumulate(&value, 1, MPI_INT64_T, AT(flag), 1, MPI_INT64_T, MPI_REPLACE, w->win);
    MPI_Win_unlock(TARGET, w->win);
}

static int64_t load_flag(const window *w)
{
    return __atomic_load_n(&((contents *) w->memory)->flag, __ATOMIC_ACQUIRE);
}

static void while_target_sleeps(const window *w, int round)
{
    wait_outside_for(TARGET);
    if (rank == ORIGIN) {
        operate(w, round);
    }
    wait_outside_for(ORIGIN);
    if (rank == TARGET) {
        inspect(w, round);
    }
}

static void while_target_spins(const window *w, int round)
{
    wait_outside_for(TARGET);
    if (rank == ORIGIN) {
        operate(w, round);
        set_flag(w, -1);
    } else {
        while (load_flag(w) != -1) {
            sched_yield();
        }
        inspect(w, round);
    }
}

/* These are more bytes than a link holds, and than the helper sets aside at one urging. */
enum { BACKLOG = 10000 };

static int message_size(int i)
{
    return i % 2500 == 100 ? LONG : 1000;
}

static void behind_messages(const window *w, int round)
{
    static MPI_Request requests[BACKLOG];
    static uint8_t *messages[BACKLOG];
    wait_outside_for(TARGET);
    for (int i = 0; rank == ORIGIN && i < BACKLOG; i++) {
        messages[i] = filled(message_size(i), i);
        MPI_Isend(messages[i], message_size(i), MPI_BYTE, TARGET, i, WORLD, &requests[i]);
    }
    while_target_sleeps(w, round);
    for (int i = 0; i < BACKLOG; i++) {
        if (rank == ORIGIN) {
            MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
            free(messages[i]);
        } else {
            MPI_Status status;
            uint8_t *in = blank(message_size(i));
            MPI_Recv(in, message_size(i), MPI_BYTE, ORIGIN, MPI_ANY_TAG, WORLD, &status);
            require(status.MPI_TAG == i, "this message came out of order", status.MPI_TAG);
            verify(in, message_size(i), i);
        }
    }
}

typedef enum { BY_GET, BY_FETCH, BY_LONG_REQUEST, BY_SYNC, WAYS_TO_POLL } way_to_poll;

static int64_t poll_flag(const window *w, way_to_poll way)
{
    int64_t flag;
    if (way == BY_GET) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, TARGET, 0, w->win);
        MPI_Get(&flag, 1, MPI_INT64_T, AT(flag), 1, MPI_INT64_T, w->win);
        MPI_Win_unlock(TARGET, w->win);
    } else if (way == BY_FETCH) {
        MPI_Fetch_and_op(NULL, &flag, MPI_INT64_T, AT(flag), MPI_NO_OP, w->win);
        MPI_Win_flush(TARGET, w->win);
    } else if (way == BY_LONG_REQUEST) {
        /* This keeps the helper out nearly all the time. */
        static int64_t words[WORDS];
        MPI_Request request;
        MPI_Rget_accumulate(NULL, 0, MPI_INT64_T, words, WORDS, MPI_INT64_T, AT(flag), WORDS, MPI_INT64_T, MPI_NO_OP, w->win, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        flag = words[0];
    } else {
        MPI_Win_sync(w->win);
        flag = load_flag(w);
    }
    return flag;
}

/* None of the target's calls has to wait, and yet the origin must get its turn. */
static void while_target_polls(const window *w, way_to_poll way)
{
    const bool holds_lock = rank == TARGET && way != BY_GET;
    const int64_t value = 1 + way;
    if (holds_lock) {
        MPI_Win_lock_all(0, w->win);
    }
    wait_outside_for(TARGET);
    if (rank == ORIGIN) {
        set_flag(w, value);
    }
    while (rank == TARGET && poll_flag(w, way) != value) {
    }
    if (holds_lock) {
        MPI_Win_unlock_all(w->win);
    }
}

/* The helper may still be busy with the last request, so it has several chances to be quiet. */
static void helper_rests(void)
{
    await_helper();
    for (int tries = 0;; tries++) {
        const helper_state before = read_helper();
        usleep(100000);
        const helper_state after = read_helper();
        if (before.is_asleep && after.is_asleep && after.switches == before.switches) {
            return;
        }
        require(tries < 50, "the helper of an idle window does not rest", after.switches - before.switches);
    }
}

/* all, or threaded for MPI_THREAD_MULTIPLE: two ranks go through the above on each flavour. */
static void all(char **args)
{
    directory = args[0];
    swap(1 - rank, 1 - rank, 0, 0);
    require(!read_helper().exists, "there is a helper before the first window or long message", 0);
    swap(1 - rank, 1 - rank, LONG, 0);
    for (flavour f = 0; f < FLAVOURS; f++) {
        window w = make(f, sizeof(contents));
        while_target_sleeps(&w, 0);
        while_target_spins(&w, 1);
        behind_messages(&w, 2);
        for (way_to_poll way = 0; way < WAYS_TO_POLL; way++) {
            while_target_polls(&w, way);
        }
        if (f == CREATE) {
            helper_rests();
        }
        discard(&w);
    }
}

static size_t open_descriptors(void)
{
    glob_t found;
    require(glob("/proc/self/fd/*", 0, NULL, &found) == 0, "cannot list the descriptors", 0);
    const size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

/* strangers: of three ranks whose collectives all go through rank 0, the other two first meet in an epoch. */
static void strangers(char **args)
{
    directory = args[0];
    window w = make(CREATE, sizeof(contents));
    const size_t before = open_descriptors();
    while_target_sleeps(&w, 0);
    require(rank != ORIGIN || open_descriptors() > before, "the origin was connected to the target already", (long) before);
    discard(&w);
}

/* brief: for Valgrind, an empty message that is set aside and a datatype that travels. */
static void brief(char **args)
{
    int64_t words[2];
    MPI_Datatype strided = every_second(2);
    directory = args[0];
    window w = make(CREATE, 3 * sizeof(int64_t));
    wait_outside_for(TARGET);
    if (rank == ORIGIN) {
        MPI_Send(NULL, 0, MPI_BYTE, TARGET, 0, WORLD);
        MPI_Win_lock(MPI_LOCK_SHARED, TARGET, 0, w.win);
        MPI_Get(words, 2, MPI_INT64_T, TARGET, 0, 1, strided, w.win);
        MPI_Win_unlock(TARGET, w.win);
        require(words[0] == 0 && words[1] == 0, "fetched wrong words", words[0]);
    }
    wait_outside_for(ORIGIN);
    MPI_Barrier(WORLD);
    if (rank == TARGET) {
        MPI_Recv(NULL, 0, MPI_BYTE, ORIGIN, 0, WORLD, MPI_STATUS_IGNORE);
    }
    MPI_Type_free(&strided);
    discard(&w);
}

int main(int argc, char **argv)
{
    static const scenario scenarios[] = {{"all", all}, {"threaded", all}, {"strangers", strangers}, {"brief", brief}, {NULL, NULL}};
    const bool is_threaded = argc > 1 && strcmp(argv[1], "threaded") == 0;
    return run_scenario(argc, argv, scenarios, is_threaded ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE);
}
