/* One-sided scenarios. Every rank is a target of every rank, itself included. */
#include "check.h"

#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <sys/resource.h>

typedef enum { CREATE, ALLOCATE, DYNAMIC, FLAVOURS } flavour;
typedef enum { FENCE, LOCK, LOCK_ALL, POST, STYLES } style;

typedef struct {
    MPI_Win win;
    flavour flavour;
    uint8_t *memory;
    size_t size;
    MPI_Aint *at; /* the displacement of each rank's memory */
} window;

static window make(flavour f, size_t size)
{
    window w = {.flavour = f, .size = size, .at = calloc(ranks, sizeof(MPI_Aint))};
    if (f == ALLOCATE) {
        MPI_Win_allocate(size, 1, MPI_INFO_NULL, WORLD, &w.memory, &w.win);
    } else if (f == CREATE) {
        MPI_Win_create(w.memory = blank(size), size, 1, MPI_INFO_NULL, WORLD, &w.win);
    } else {
        MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &w.win);
        MPI_Win_attach(w.win, w.memory = blank(size), size);
        MPI_Get_address(w.memory, &w.at[rank]);
        MPI_Allgather(MPI_IN_PLACE, 1, MPI_AINT, w.at, 1, MPI_AINT, WORLD);
    }
    memset(w.memory, 0, size);
    MPI_Barrier(WORLD);
    return w;
}

static void discard(window *w)
{
    MPI_Win_free(&w->win);
    free(w->flavour == ALLOCATE ? NULL : w->memory);
    free(w->at);
}

/* Starts an epoch in which all ranks may reach all. */
static void begin(const window *w, style s)
{
    MPI_Group all;
    MPI_Barrier(WORLD);
    if (s == FENCE) {
        MPI_Win_fence(MPI_MODE_NOPRECEDE, w->win);
    } else if (s == LOCK_ALL) {
        MPI_Win_lock_all(0, w->win);
    } else if (s == POST) {
        MPI_Comm_group(WORLD, &all);
        MPI_Win_post(all, 0, w->win);
        MPI_Win_start(all, 0, w->win);
        MPI_Group_free(&all);
    }
    for (int to = 0; s == LOCK && to < ranks; to++) {
        MPI_Win_lock(MPI_LOCK_SHARED, to, 0, w->win);
    }
}

static void end(const window *w, style s)
{
    for (int to = 0; s == LOCK && to < ranks; to++) {
        MPI_Win_unlock(to, w->win);
    }
    if (s == FENCE) {
        MPI_Win_fence(MPI_MODE_NOSUCCEED, w->win);
    } else if (s == POST) {
        MPI_Win_complete(w->win);
        MPI_Win_wait(w->win);
    } else {
        require(s == LOCK || MPI_Win_unlock_all(w->win) == MPI_SUCCESS, "unlock", s);
        MPI_Barrier(WORLD);
    }
}

/* Each rank puts into a slot of its own at an odd address, and gets its neighbour's slot. */
static void bytes(const window *w, style s, int size)
{
    const size_t slot = size + 2;
    const int next = (rank + 1) % ranks;
    uint8_t *buffers[ranks];
    MPI_Request requests[ranks];
    memset(w->memory, 0, ranks * slot);
    begin(w, s);
    for (int to = 0; to < ranks; to++) {
        buffers[to] = filled(size, size + rank * ranks + to);
        MPI_Aint at = w->at[to] + rank * slot + 1;
        if (s == LOCK_ALL) {
            MPI_Rput(buffers[to], size, MPI_BYTE, to, at, size, MPI_BYTE, w->win, &requests[to]);
            MPI_Wait(&requests[to], MPI_STATUS_IGNORE);
            memset(buffers[to], 0, size);
        } else {
            MPI_Put(buffers[to], size, MPI_BYTE, to, at, size, MPI_BYTE, w->win);
        }
    }
    end(w, s);
    for (int from = 0; from < ranks; from++) {
        require(w->memory[from * slot] == 0, "written before a put of this size", size);
        verify(memcpy(buffers[from], w->memory + from * slot + 1, size + 1), size, size + from * ranks + rank);
    }

    begin(w, s);
    for (int to = 0; to < ranks; to++) {
        MPI_Aint at = w->at[to] + next * slot + 1;
        if (s == LOCK_ALL) {
            MPI_Rget(buffers[to] = blank(size), size, MPI_BYTE, to, at, size, MPI_BYTE, w->win, &requests[to]);
        } else {
            MPI_Get(buffers[to] = blank(size), size, MPI_BYTE, to, at, size, MPI_BYTE, w->win);
        }
    }
    MPI_Waitall(s == LOCK_ALL ? ranks : 0, requests, MPI_STATUSES_IGNORE);
    end(w, s);
    for (int to = 0; to < ranks; to++) {
        verify(buffers[to], size, size + next * ranks + to);
    }
    MPI_Barrier(WORLD);
}

enum { ELEMENTS = 48 };

/* Every third int of the origin goes to every second of the next rank, and comes back packed. */
static void types(const window *w, style s)
{
    MPI_Datatype thirds, seconds;
    MPI_Type_vector(ELEMENTS, 1, 3, MPI_INT, &thirds);
    MPI_Type_vector(ELEMENTS, 1, 2, MPI_INT, &seconds);
    MPI_Type_commit(&thirds);
    MPI_Type_commit(&seconds);
    const int to = (rank + 1) % ranks, from = (rank + ranks - 1) % ranks;
    int out[3 * ELEMENTS], in[ELEMENTS], *here = memset(w->memory, 0, 2 * sizeof in);
    for (int i = 0; i < 3 * ELEMENTS; i++) {
        out[i] = 1000 * rank + i;
    }
    begin(w, s);
    MPI_Put(out, 1, thirds, to, w->at[to], 1, seconds, w->win);
    end(w, s);
    begin(w, s);
    MPI_Get(in, ELEMENTS, MPI_INT, to, w->at[to], 1, seconds, w->win);
    end(w, s);
    for (int i = 0; i < ELEMENTS; i++) {
        require(here[2 * i] == 1000 * from + 3 * i && here[2 * i + 1] == 0, "wrong element after a strided put", i);
        require(in[i] == out[3 * i], "wrong element after a strided get", i);
    }
    MPI_Type_free(&thirds);
    MPI_Type_free(&seconds);
    MPI_Barrier(WORLD);
}

typedef struct {
    int64_t sum, or, xor, and, replaced;
    uint64_t greatest;
    int32_t narrow, least, logical, untouched;
    double real, reals[ELEMENTS];
} totals;

#define ACCUMULATE(field, count, type, op)                                                                            \
    MPI_Accumulate(&own.field, count, type, to, w->at[to] + offsetof(totals, field), count, type, op, w->win)

static void accumulate(const window *w, style s)
{
    const int64_t bit = (int64_t) 1 << (32 + rank), bits = (((int64_t) 1 << ranks) - 1) << 32;
    /* The greatest is negative to anyone who takes it for signed. */
    totals own = {bit, bit, bit | 1, ~bit, -7, rank == 0 ? UINT64_MAX - 1 : 1, -1, -rank, rank == 0, 0, 0.5, {0}};
    totals want = {bits, bits, bits | (ranks & 1), ~bits, -7, UINT64_MAX - 1, -ranks, 1 - ranks, 1, 0, ranks * 0.5, {0}};
    for (int i = 0; i < ELEMENTS; i++) {
        own.reals[i] = i + rank;
        want.reals[i] = ranks * i + ranks * (ranks - 1) / 2;
    }
    memcpy(w->memory, &(totals){.and = -1}, sizeof own);
    begin(w, s);
    for (int to = 0; to < ranks; to++) {
        ACCUMULATE(sum, 1, MPI_INT64_T, MPI_SUM);
        ACCUMULATE(xor, 1, MPI_INT64_T, MPI_BXOR);
        ACCUMULATE(and, 1, MPI_INT64_T, MPI_BAND);
        if (to == (rank + 1) % ranks) {
            ACCUMULATE(replaced, 1, MPI_INT64_T, MPI_REPLACE);
        }
        ACCUMULATE(or, 1, MPI_INT64_T, MPI_BOR);
        ACCUMULATE(greatest, 1, MPI_UINT64_T, MPI_MAX);
        ACCUMULATE(logical, 1, MPI_INT32_T, MPI_LOR);
        ACCUMULATE(narrow, 1, MPI_INT32_T, MPI_SUM);
        ACCUMULATE(least, 1, MPI_INT32_T, MPI_MIN);
        ACCUMULATE(real, 1, MPI_DOUBLE, MPI_SUM);
        ACCUMULATE(reals, ELEMENTS, MPI_DOUBLE, MPI_SUM);
    }
    end(w, s);
    const int to = (rank + 1) % ranks;
    totals fetched;
    begin(w, s);
    MPI_Get_accumulate(NULL, 0, MPI_BYTE, &fetched, sizeof fetched, MPI_BYTE, to, w->at[to], sizeof fetched, MPI_BYTE,
                       MPI_NO_OP, w->win);
    end(w, s);
    for (size_t i = 0; i < sizeof want; i++) {
        require(w->memory[i] == ((uint8_t *) &want)[i], "wrong byte of the totals", (long) i);
        require(((uint8_t *) &fetched)[i] == w->memory[i], "wrong byte of the fetched totals", (long) i);
    }
    MPI_Barrier(WORLD);
}

typedef struct {
    int64_t added, swapped, locked, pair[2];
    int32_t narrow_added, narrow_swapped;
} counters;

#define COUNTER(field) to, w->at[to] + (MPI_Aint) offsetof(counters, field)

#define INCREMENT_BY_SWAPPING(field, type, mpi_type)                                                                  \
    for (type guess = 0, found = -1;; guess = found) {                                                                \
        const type more = guess + 1;                                                                                  \
        MPI_Compare_and_swap(&more, &guess, &found, mpi_type, COUNTER(field), w->win);                                \
        MPI_Win_flush(to, w->win);                                                                                    \
        if (found == guess) {                                                                                         \
            break;                                                                                                    \
        }                                                                                                             \
    }

/* All ranks count in every way at the last one, which alone has memory. Each value must be handed out once. */
static void contend(flavour f, int rounds)
{
    const int to = ranks - 1;
    window only = make(f, rank == to ? sizeof(counters) : 0), *w = &only;
    const int64_t ones[2] = {1, 1}, total = (int64_t) ranks * rounds;
    int64_t drawn = 0, old, pair[2];
    int32_t narrow;
    begin(w, LOCK_ALL);
    for (int i = 0; i < rounds; i++) {
        MPI_Fetch_and_op(ones, &old, MPI_INT64_T, COUNTER(added), MPI_SUM, w->win);
        MPI_Fetch_and_op(&(int32_t){1}, &narrow, MPI_INT32_T, COUNTER(narrow_added), MPI_SUM, w->win);
        MPI_Get_accumulate(ones, 2, MPI_INT64_T, pair, 2, MPI_INT64_T, COUNTER(pair), 2, MPI_INT64_T, MPI_SUM, w->win);
        MPI_Win_flush(to, w->win);
        drawn += old + narrow + pair[0] + pair[1];
        INCREMENT_BY_SWAPPING(swapped, int64_t, MPI_INT64_T);
        INCREMENT_BY_SWAPPING(narrow_swapped, int32_t, MPI_INT32_T);
    }
    end(w, LOCK_ALL);
    for (int i = 0; i < rounds; i++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, to, 0, w->win);
        MPI_Get(&old, 1, MPI_INT64_T, COUNTER(locked), 1, MPI_INT64_T, w->win);
        MPI_Win_flush(to, w->win);
        old++;
        MPI_Put(&old, 1, MPI_INT64_T, COUNTER(locked), 1, MPI_INT64_T, w->win);
        MPI_Win_unlock(to, w->win);
    }
    MPI_Allreduce(MPI_IN_PLACE, &drawn, 1, MPI_INT64_T, MPI_SUM, WORLD);
    require(drawn == 4 * total * (total - 1) / 2, "a value was handed out twice", drawn);
    const counters want = {total, total, total, {total, total}, total, total};
    require(rank != to || memcmp(w->memory, &want, sizeof want) == 0, "an increment was lost", total);
    discard(w);
}

static void on_flavour(flavour f, char **args)
{
    size_t longest = sizeof(totals);
    for (char **size = args + 1; *size != NULL; size++) {
        longest = (size_t) atoi(*size) > longest ? (size_t) atoi(*size) : longest;
    }
    window w = make(f, ranks * (longest / 64 + 2) * 64);
    for (style s = 0; s < STYLES; s++) {
        for (char **size = args + 1; *size != NULL; size++) {
            for (int step = -1; step <= 1; step++) {
                bytes(&w, s, atoi(*size) + step);
            }
        }
        types(&w, s);
        accumulate(&w, s);
    }
    discard(&w);
    contend(f, atoi(args[0]));
}

/* all ROUNDS SIZE...: each kind of window, of epoch and of operation, at each size and the two beside it. */
static void all(char **args)
{
    for (flavour f = 0; f < FLAVOURS; f++) {
        on_flavour(f, args);
    }
}

/* The same for one kind of window. */
static void created(char **args)
{
    on_flavour(CREATE, args);
}

static void allocated(char **args)
{
    on_flavour(ALLOCATE, args);
}

/* brief SIZE: a sample of all, for where a round trip is slow. */
static void brief(char **args)
{
    const int size = atoi(args[0]);
    for (flavour f = 0; f < FLAVOURS; f++) {
        window w = make(f, ranks * (size / 64 + 2) * 64);
        for (style s = 0; s < STYLES; s++) {
            bytes(&w, s, size);
        }
        accumulate(&w, (style) f);
        discard(&w);
        contend(f, 1);
    }
}

static long peak_kib(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

/* Rank 0 moves COUNT times SIZE bytes to or from rank 1 in one epoch, and neither may need memory for that. */
static void move(char **args, int by_put)
{
    const size_t count = atol(args[0]), size = atol(args[1]), total = count * size;
    const int source = !by_put;
    window w = make(CREATE, total + 1);
    for (size_t i = 0; rank == source && i < total; i++) {
        w.memory[i] = byte_at(i, 0);
    }
    long before = peak_kib();
    begin(&w, FENCE);
    for (size_t at = 0; rank == 0 && at < total; at += size) {
        if (by_put) {
            MPI_Put(w.memory + at, size, MPI_BYTE, 1, at, size, MPI_BYTE, w.win);
        } else {
            MPI_Get(w.memory + at, size, MPI_BYTE, 1, at, size, MPI_BYTE, w.win);
        }
    }
    end(&w, FENCE);
    require(peak_kib() - before < 16 << 10, "this many KiB were spent on queues", peak_kib() - before);
    MPI_Win_free(&w.win);
    verify(w.memory, total, 0);
}

static void put(char **args)
{
    move(args, 1);
}

static void get(char **args)
{
    move(args, 0);
}

enum { THREADS = 3, THREAD_ROUNDS = 40, THREAD_BYTES = 70000 };
static window shared;

static void *thread(void *argument)
{
    const long index = (long) argument;
    const int to = (rank + 1) % ranks;
    const MPI_Aint at = sizeof(int64_t) + index * THREAD_BYTES;
    for (int i = 0; i < THREAD_ROUNDS; i++) {
        uint8_t *out = filled(THREAD_BYTES, index + i), *in = blank(THREAD_BYTES);
        int64_t old;
        MPI_Request request;
        MPI_Put(out, THREAD_BYTES, MPI_BYTE, to, at, THREAD_BYTES, MPI_BYTE, shared.win);
        MPI_Fetch_and_op(&(int64_t){1}, &old, MPI_INT64_T, 0, 0, MPI_SUM, shared.win);
        MPI_Win_flush_all(shared.win);
        MPI_Rget(in, THREAD_BYTES, MPI_BYTE, to, at, THREAD_BYTES, MPI_BYTE, shared.win, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        verify(in, THREAD_BYTES, index + i);
        free(out);
        swap(to, (rank + ranks - 1) % ranks, 100, (int) index);
    }
    return NULL;
}

/* Threads share a window, and send messages too. */
static void threads(char **args)
{
    pthread_t started[THREADS];
    shared = make(CREATE, sizeof(int64_t) + THREADS * THREAD_BYTES);
    begin(&shared, LOCK_ALL);
    for (long i = 0; i < THREADS; i++) {
        pthread_create(&started[i], NULL, thread, (void *) i);
    }
    for (int i = 0; i < THREADS; i++) {
        pthread_join(started[i], NULL);
    }
    end(&shared, LOCK_ALL);
    const int64_t count = *(int64_t *) shared.memory;
    require(rank != 0 || count == ranks * THREADS * THREAD_ROUNDS, "an increment was lost", count);
    discard(&shared);
}

/* Rank 1 dies with operations on it under way. They must end, and so must later ones. */
static void orphan(char **args)
{
    enum { SIZE = 8 << 20 };
    window w = make(CREATE, SIZE);
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Win_lock_all(0, w.win);
    MPI_Get(w.memory, 1, MPI_BYTE, 1, 0, 1, MPI_BYTE, w.win);
    MPI_Win_flush_all(w.win);
    MPI_Barrier(WORLD);
    if (rank == 1) {
        usleep(300000);
        raise(SIGKILL);
    }
    usleep(100000);
    for (int round = 0; round < 2; round++) {
        uint8_t *in = filled(SIZE, 1);
        int64_t old;
        MPI_Request request;
        MPI_Put(w.memory, SIZE, MPI_BYTE, 1, 0, SIZE, MPI_BYTE, w.win);
        MPI_Rget(in, SIZE, MPI_BYTE, 1, 0, SIZE, MPI_BYTE, w.win, &request);
        require(MPI_Wait(&request, MPI_STATUS_IGNORE) != MPI_SUCCESS, "a get from a dead rank succeeded", round);
        require(in[0] == 0 && memcmp(in, in + 1, SIZE) == 0, "a failed get gave other than zeros", round);
        MPI_Fetch_and_op(&(int64_t){1}, &old, MPI_INT64_T, 1, 0, MPI_SUM, w.win);
        MPI_Win_flush_all(w.win);
    }
    say("survived");
    _exit(0); /* the window cannot be freed without its other rank */
}

int main(int argc, char **argv)
{
    static const scenario scenarios[] = {{"all", all}, {"created", created}, {"allocated", allocated},
                                         {"brief", brief}, {"put", put}, {"get", get},
                                         {"threads", threads}, {"orphan", orphan}, {NULL, NULL}};
    return run_scenario(argc, argv, scenarios,
                        argc > 1 && strcmp(argv[1], "threads") == 0 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE);
}
