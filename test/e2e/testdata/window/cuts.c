/* cuts SCENARIO DIRECTORY: jobs whose connections the test cuts. Each rank prints its process ID.
 * The test tells a job to go on by making files in the directory. */
#include <pthread.h>
#include <sched.h>
#include <stddef.h>

#include "window.h"

enum { MAX_RANKS = 4, LONG = 1 << 20, WORDS = 20000, THREADS = 2 };

/* The window's contents. */
typedef struct {
    int64_t tickets, finished;
    int64_t sums[WORDS];
    uint8_t slots[MAX_RANKS][LONG]; /* one for each origin */
} contents;

#define AT(target, field) target, (MPI_Aint) offsetof(contents, field)
#define SLOT(target) target, (MPI_Aint) (offsetof(contents, slots) + (size_t) rank * LONG)

static bool told(const char *directory, const char *word)
{
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", directory, word);
    return access(path, F_OK) == 0;
}

static void wait_until_told(const char *directory, const char *word)
{
    while (!told(directory, word)) {
        usleep(2000);
    }
}

static void ready(void)
{
    printf("ready %d %d\n", rank, getpid());
    fflush(stdout);
}

/* Any 21 numbers in a row give a size below each power of two, up to LONG. */
static int size_of(int number)
{
    return (int) ((unsigned) number * 2654435761u >> 8) % (1 << number * 8 % 21);
}

static void swap_with_all(int number, int tag)
{
    for (int step = 1; step < ranks; step++) {
        swap((rank + step) % ranks, (rank + ranks - step) % ranks, size_of(number), tag);
    }
}

/* Each rank puts to every other, and gets the same back, in each style of epoch in turn. */
static void put_and_get(const window *w, int round)
{
    const int size = size_of(round);
    uint8_t *out = filled(size, round + rank), *in[MAX_RANKS];
    begin(w, round % STYLES);
    for (int to = 0; to < ranks; to++) {
        MPI_Put(out, size, MPI_BYTE, SLOT(to), size, MPI_BYTE, w->win);
    }
    end(w, round % STYLES);
    begin(w, round % STYLES);
    for (int to = 0; to < ranks; to++) {
        in[to] = blank(size);
        MPI_Get(in[to], size, MPI_BYTE, SLOT(to), size, MPI_BYTE, w->win);
    }
    end(w, round % STYLES);
    for (int to = 0; to < ranks; to++) {
        verify(in[to], size, round + rank);
    }
    free(out);
}

/* An operation that was lost, or applied twice, shows in the sums and the tickets. */
static void add_to(const window *w, int target, int64_t earlier)
{
    static int64_t addends[WORDS];
    const int64_t one = 1;
    int64_t ticket = -1;
    for (int i = 0; i < WORDS; i++) {
        addends[i] = i;
    }
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, w->win);
    MPI_Fetch_and_op(&one, &ticket, MPI_INT64_T, AT(target, tickets), MPI_SUM, w->win);
    MPI_Accumulate(addends, WORDS, MPI_INT64_T, AT(target, sums), WORDS, MPI_INT64_T, MPI_SUM, w->win);
    MPI_Win_flush(target, w->win);
    MPI_Accumulate(&one, 1, MPI_INT64_T, AT(target, finished), 1, MPI_INT64_T, MPI_SUM, w->win);
    MPI_Win_unlock(target, w->win);
    require(ticket >= earlier && ticket < earlier + ranks - 1, "a wrong ticket", ticket);
}

/* One rank computes outside MPI until all the others have added to its window. */
static void add_while_target_computes(const window *w, int round)
{
    const contents *own = (contents *) w->memory;
    const int64_t earlier = round / ranks * (ranks - 1), due = earlier + ranks - 1;
    MPI_Barrier(WORLD);
    if (rank != round % ranks) {
        add_to(w, round % ranks, earlier);
        return;
    }
    while (__atomic_load_n(&own->finished, __ATOMIC_ACQUIRE) < due) {
        sched_yield();
    }
    require(own->finished == due && own->tickets == due, "a wrong count of operations", own->tickets);
    for (int i = 0; i < WORDS; i++) {
        require(own->sums[i] == i * due, "a wrong sum", i);
    }
}

typedef struct {
    pthread_t id;
    int round, tag;
} talker;

static void *talk(void *argument)
{
    const talker *t = argument;
    for (int i = 0; i < 3; i++) {
        swap_with_all(3 * t->round + i + t->tag, t->tag);
    }
    return NULL;
}

static void run_round(const window *w, int round, int threads)
{
    talker talkers[THREADS];
    for (int i = 0; i < threads; i++) {
        talkers[i] = (talker){.round = round, .tag = 1 + i};
        require(pthread_create(&talkers[i].id, NULL, talk, &talkers[i]) == 0, "pthread_create", i);
    }
    talk(&(talker){.round = round});
    put_and_get(w, round);
    add_while_target_computes(w, round);
    for (int i = 0; i < threads; i++) {
        pthread_join(talkers[i].id, NULL);
    }
}

/* The ranks rest after each round for the microseconds in TRAFFIC_REST, if that is set. */
static void run_rounds(const char *directory, int threads)
{
    const char *rest = getenv("TRAFFIC_REST");
    require(ranks <= MAX_RANKS, "too many ranks", ranks);
    window w = make(CREATE, sizeof(contents));
    for (int round = 0, stop = 0; !stop; round++) {
        run_round(&w, round, threads);
        if (round == 0) {
            ready();
        }
        say("round");
        stop = rank == 0 && told(directory, "stop");
        MPI_Bcast(&stop, 1, MPI_INT, 0, WORLD);
        if (rest != NULL) {
            usleep(atoi(rest));
        }
    }
    discard(&w);
}

/* rounds: messages and one-sided operations, until "stop". */
static void rounds(char **args)
{
    run_rounds(args[0], 0);
}

/* threads: the same, while other threads swap messages. */
static void threads(char **args)
{
    run_rounds(args[0], THREADS);
}

/* hasty: rank 0 enters MPI_Finalize with more sends outstanding than a link holds. The others receive them after "go". */
static void hasty(char **args)
{
    enum { FLOOD = 10000, SIZE = 1000 };
    swap_with_all(1, 0);
    for (int to = 1; rank == 0 && to < ranks; to++) {
        for (int i = 0; i < FLOOD; i++) {
            MPI_Request request;
            MPI_Isend(filled(SIZE, i), SIZE, MPI_BYTE, to, 1, WORLD, &request);
            MPI_Request_free(&request);
        }
    }
    ready();
    if (rank == 0) {
        return;
    }
    wait_until_told(args[0], "go");
    for (int i = 0; i < FLOOD; i++) {
        uint8_t *in = blank(SIZE);
        MPI_Recv(in, SIZE, MPI_BYTE, 0, 1, WORLD, MPI_STATUS_IGNORE);
        verify(in, SIZE, i);
    }
}

/* late: no rank sends its first message before "go". */
static void late(char **args)
{
    ready();
    wait_until_told(args[0], "go");
    swap(1 - rank, 1 - rank, LONG, 0);
}

int main(int argc, char **argv)
{
    static const scenario scenarios[] = {{"rounds", rounds}, {"threads", threads}, {"hasty", hasty}, {"late", late}, {NULL, NULL}};
    const bool threaded = argc > 1 && strcmp(argv[1], "threads") == 0;
    return run_scenario(argc, argv, scenarios, threaded ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE);
}
