/* steps follow DIRECTORY SIZE TEXT: uses rank 1's part of an allocated window, in the steps that a test asks for.
 *
 * Step N is the file DIRECTORY/N, which holds a step's name and a rank. Each rank awaits that file outside MPI, does its
 * part, and prints "done N RANK". Each rank's memory holds a header, and then copies of the text. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>
#include <sys/mman.h>

#include "window.h"

enum { OWNER = 1, BLOCK = 5000 };

typedef struct {
    int64_t operated;         /* by operate */
    int64_t is_held;          /* by hold and release */
    int64_t locked, added;    /* by storm */
    volatile int64_t puts;    /* by flood */
    volatile int64_t counted; /* this and the next two by the owner's threads */
    _Atomic int64_t shared;
    int64_t received;
    uint8_t block[BLOCK];
} header;

#define AT(field) offsetof(header, field)

static const char *directory, *text;
static int step;
static window w;
static header *own;

static FILE *open_step(int number)
{
    char path[4096];
    snprintf(path, sizeof path, "%s/%d", directory, number);
    return fopen(path, "r");
}

static void announce(const char *event)
{
    printf("%s %d %d\n", event, step, rank);
    fflush(stdout);
}

static int64_t get(MPI_Aint at)
{
    int64_t value;
    MPI_Get(&value, 1, MPI_INT64_T, OWNER, at, 1, MPI_INT64_T, w.win);
    MPI_Win_flush(OWNER, w.win);
    return value;
}

static void put(MPI_Aint at, int64_t value)
{
    MPI_Put(&value, 1, MPI_INT64_T, OWNER, at, 1, MPI_INT64_T, w.win);
    MPI_Win_flush(OWNER, w.win);
}

static int64_t fetch_and_add(MPI_Aint at)
{
    int64_t old;
    MPI_Fetch_and_op(&(int64_t){1}, &old, MPI_INT64_T, OWNER, at, MPI_SUM, w.win);
    MPI_Win_flush(OWNER, w.win);
    return old;
}

static void put_block(int seed)
{
    uint8_t *out = filled(BLOCK, seed);
    MPI_Put(out, BLOCK, MPI_BYTE, OWNER, AT(block), BLOCK, MPI_BYTE, w.win);
    MPI_Win_flush(OWNER, w.win);
    free(out);
}

static void expect_block(int seed)
{
    uint8_t *in = blank(BLOCK);
    MPI_Get(in, BLOCK, MPI_BYTE, OWNER, AT(block), BLOCK, MPI_BYTE, w.win);
    MPI_Win_flush(OWNER, w.win);
    verify(in, BLOCK, seed);
}

/* ---- One rank's operations ---- */

enum { ADDED_BY_OPERATE = 3 };
static int64_t operated;

static void use_atomics(void)
{
    int64_t old;
    MPI_Accumulate(&(int64_t){1}, 1, MPI_INT64_T, OWNER, AT(operated), 1, MPI_INT64_T, MPI_SUM, w.win);
    require(fetch_and_add(AT(operated)) == operated + 1, "an accumulate was lost", operated);
    MPI_Compare_and_swap(&(int64_t){operated + 3}, &(int64_t){operated + 2}, &old, MPI_INT64_T, OWNER, AT(operated), w.win);
    MPI_Win_flush(OWNER, w.win);
    require(old == operated + 2, "a fetch-and-add was lost", old);
}

static void operate(int origin)
{
    if (rank == origin) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, OWNER, 0, w.win);
        put_block(step);
        MPI_Win_unlock(OWNER, w.win);
        MPI_Win_lock(MPI_LOCK_SHARED, OWNER, 0, w.win);
        expect_block(step);
        use_atomics();
        MPI_Win_unlock(OWNER, w.win);
    }
    operated += ADDED_BY_OPERATE;
}

/* Rank 0 receives the sender's memory as one long message. */
static void send_memory(int sender)
{
    uint8_t *in = blank(w.size);
    if (rank == sender) {
        MPI_Send(w.memory, (int) w.size, MPI_BYTE, 0, 0, WORLD);
    } else if (rank == 0) {
        MPI_Recv(in, (int) w.size, MPI_BYTE, sender, 0, WORLD, MPI_STATUS_IGNORE);
        require(memcmp(in + sizeof *own, w.memory + sizeof *own, w.size - sizeof *own) == 0, "wrong bytes from this rank", sender);
    }
    free(in);
}

/* The owner accumulates on rank 0's memory, with no other call, until the origin's last put has arrived.
 * The owner's helper may find a gap between two accumulates by luck, so the origin needs it again and again. */
static void flood(int origin)
{
    enum { PUTS = 50, LONGER_THAN_HELPER_LINGERS_US = 2000 };
    MPI_Barrier(WORLD);
    if (rank == OWNER) {
        uint8_t *zeros = blank(w.size);
        MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, w.win);
        while (own->puts < PUTS) {
            MPI_Accumulate(zeros, (int) w.size, MPI_BYTE, 0, 0, (int) w.size, MPI_BYTE, MPI_BOR, w.win);
        }
        MPI_Win_unlock(0, w.win);
        free(zeros);
    } else if (rank == origin) {
        MPI_Win_lock(MPI_LOCK_SHARED, OWNER, 0, w.win);
        for (int count = 1; count <= PUTS; count++) {
            usleep(LONGER_THAN_HELPER_LINGERS_US);
            put(AT(puts), count);
        }
        MPI_Win_unlock(OWNER, w.win);
    }
}

/* ---- A rank that stalls in the middle of an accumulate ---- */

static void stall_for_ever(int signal_number)
{
    announce("stalled");
    for (;;) {
        pause();
    }
}

static void stall(int origin)
{
    if (rank == origin) {
        const void *unreadable = mmap(NULL, BLOCK, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        signal(SIGSEGV, stall_for_ever);
        MPI_Win_lock(MPI_LOCK_SHARED, OWNER, 0, w.win);
        MPI_Accumulate(unreadable, BLOCK, MPI_BYTE, OWNER, AT(block), BLOCK, MPI_BYTE, MPI_BXOR, w.win);
    }
}

/* The owner polls, so that it can end the job once it has found a dead rank. */
static void add(int origin)
{
    if (rank == origin) {
        MPI_Win_lock(MPI_LOCK_SHARED, OWNER, 0, w.win);
        announce("adding");
        fetch_and_add(AT(added));
        announce("added");
        MPI_Win_unlock(OWNER, w.win);
    }
    MPI_Barrier(WORLD);
}

/* ---- A lock that is held from one step to another ---- */

static int held_since;

static void hold_as(int holder, int type)
{
    held_since = step;
    if (rank == holder) {
        MPI_Win_lock(type, OWNER, 0, w.win);
        put(AT(is_held), 1);
        put_block(held_since);
    }
}

static void hold(int holder)
{
    hold_as(holder, MPI_LOCK_EXCLUSIVE);
}

static void share(int holder)
{
    hold_as(holder, MPI_LOCK_SHARED);
}

/* The others ask for the lock first, and have time to get it wrongly. */
static void release(int holder)
{
    MPI_Barrier(WORLD);
    if (rank == holder) {
        usleep(50000);
        expect_block(held_since);
        put(AT(is_held), 0);
    } else {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, OWNER, 0, w.win);
        require(get(AT(is_held)) == 0, "got a lock that this rank holds", holder);
    }
    MPI_Win_unlock(OWNER, w.win);
}

/* ---- All ranks contend until the next step is there ---- */

static bool is_next_step_there(void)
{
    FILE *next = open_step(step + 1);
    if (next != NULL) {
        fclose(next);
    }
    return next != NULL;
}

static void storm(int idle_rank)
{
    static int64_t total;
    int64_t turns = 0;
    while (rank != idle_rank && (turns % 16 != 1 || !is_next_step_there())) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, OWNER, 0, w.win);
        put(AT(locked), get(AT(locked)) + 1);
        MPI_Win_unlock(OWNER, w.win);
        MPI_Win_lock(MPI_LOCK_SHARED, OWNER, MPI_MODE_NOCHECK, w.win);
        fetch_and_add(AT(added));
        MPI_Win_unlock(OWNER, w.win);
        turns++;
        if (turns == 1) {
            announce("storming");
        }
    }
    while (!is_next_step_there()) {
        usleep(2000);
    }
    MPI_Allreduce(MPI_IN_PLACE, &turns, 1, MPI_INT64_T, MPI_SUM, WORLD);
    total += turns;
    MPI_Win_lock(MPI_LOCK_SHARED, OWNER, 0, w.win);
    require(get(AT(locked)) == total, "an increment under the lock was lost", total);
    require(get(AT(added)) == total, "a fetch-and-add was lost", total);
    MPI_Win_unlock(OWNER, w.win);
    MPI_Barrier(WORLD);
}

/* ---- The owner's threads, which store from one step to another ---- */

static atomic_bool is_computing;
static _Atomic int64_t shared_twin;
static pthread_t threads[2];

static void *store_plainly(void *unused)
{
    for (int64_t twin = own->counted; is_computing; twin++) {
        require(own->counted == twin, "a thread's store was lost", twin);
        own->counted++;
        own->shared++;
        shared_twin++;
    }
    return NULL;
}

static void *store_through_the_kernel(void *unused)
{
    int ends[2];
    require(pipe(ends) == 0, "no pipe", 0);
    for (int64_t twin = own->received + 1; is_computing; twin++) {
        const bool has_moved = write(ends[1], &twin, sizeof twin) == sizeof twin && read(ends[0], &own->received, sizeof twin) == sizeof twin;
        require(has_moved, "a read into the window has failed", twin);
        own->shared++;
        shared_twin++;
        usleep(100);
        require(own->received == twin, "a read into the window was lost", twin);
    }
    close(ends[0]);
    close(ends[1]);
    return NULL;
}

static void compute(int unused)
{
    if (rank == OWNER) {
        is_computing = true;
        pthread_create(&threads[0], NULL, store_plainly, NULL);
        pthread_create(&threads[1], NULL, store_through_the_kernel, NULL);
        while (own->counted == 0) {
            usleep(100);
        }
    }
}

static void rest(int unused)
{
    if (rank == OWNER) {
        is_computing = false;
        pthread_join(threads[0], NULL);
        pthread_join(threads[1], NULL);
        require(own->shared == shared_twin, "a thread's atomic increment was lost", shared_twin);
    }
}

/* ---- The window's life ---- */

static uint8_t text_at(size_t offset)
{
    return (uint8_t) text[offset % strlen(text)];
}

static void allocate(size_t size)
{
    w = make(ALLOCATE, size);
    own = (header *) w.memory;
    for (size_t at = sizeof *own; at < size; at++) {
        w.memory[at] = text_at(at);
    }
    MPI_Barrier(WORLD);
}

static void check_memory(void)
{
    MPI_Barrier(WORLD);
    MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, w.win);
    for (size_t at = sizeof *own; at < w.size; at++) {
        require(w.memory[at] == text_at(at), "this byte of the window has changed", (long) at);
    }
    require(rank != OWNER || own->operated == operated, "an operation was lost", operated);
    MPI_Win_unlock(rank, w.win);
}

static bool is_over;

static void end_without_freeing(int unused)
{
    check_memory();
    MPI_Barrier(WORLD);
    is_over = true;
}

static void free_and_end(int unused)
{
    check_memory();
    discard(&w);
    is_over = true;
}

static void take_step(void)
{
    static const struct {
        const char *name;
        void (*run)(int rank);
    } steps[] = {
        {"operate", operate}, {"send", send_memory}, {"stall", stall}, {"add", add}, {"hold", hold}, {"share", share},
        {"release", release}, {"storm", storm}, {"compute", compute}, {"rest", rest}, {"end", free_and_end},
        {"leave", end_without_freeing}, {"flood", flood}, {NULL, NULL},
    };
    FILE *file;
    for (file = open_step(step); file == NULL; file = open_step(step)) {
        usleep(2000);
    }
    char name[32];
    int argument, i = 0;
    require(fscanf(file, "%31s %d", name, &argument) == 2, "this step cannot be read", step);
    fclose(file);
    while (steps[i].name != NULL && strcmp(steps[i].name, name) != 0) {
        i++;
    }
    require(steps[i].name != NULL, "this step is unknown", step);
    steps[i].run(argument);
}

static void follow(char **args)
{
    directory = args[0];
    text = args[2];
    allocate((size_t) atol(args[1]));
    printf("process %d %d\n", rank, getpid());
    fflush(stdout);
    for (step = 0; !is_over; step++) {
        take_step();
        announce("done");
    }
}

int main(int argc, char **argv)
{
    static const scenario scenarios[] = {{"follow", follow}, {NULL, NULL}};
    return run_scenario(argc, argv, scenarios, MPI_THREAD_SINGLE);
}
