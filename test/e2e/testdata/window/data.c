/* data SCENARIO [ARGUMENT...]: windows that must deliver every byte. */
#include <pthread.h>

#include "atomics.h"
#include "transfers.h"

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

/* until FILE: as in traffic.c, with puts, gets and accumulates beside the messages, on a created and an allocated window. */
static void until(char **args)
{
    enum { LONGEST = 100000 };
    const char *rest = getenv("TRAFFIC_REST");
    window created = make(CREATE, ranks * (LONGEST + 2));
    window allocated = make(ALLOCATE, ranks * (LONGEST + 2));
    bytes(&created, FENCE, LONGEST);
    printf("ready %d %d\n", rank, getpid());
    fflush(stdout);
    for (int i = 0, stop = 0; !stop; i++) {
        const int size = (int) (i * 9973L % LONGEST);
        swap(1 - rank, 1 - rank, size, 0);
        window *w = i / STYLES % 2 == 0 ? &allocated : &created;
        bytes(w, i % STYLES, size);
        accumulate(w, i % STYLES);
        stop = access(args[0], F_OK) == 0;
        MPI_Bcast(&stop, 1, MPI_INT, 0, WORLD);
        if (rest != NULL) {
            usleep(atoi(rest));
        }
    }
    discard(&created);
    discard(&allocated);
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

/* threads [allocated]: threads share a window, and send messages too. */
static void threads(char **args)
{
    pthread_t started[THREADS];
    shared = make(args[0] == NULL ? CREATE : ALLOCATE, sizeof(int64_t) + THREADS * THREAD_BYTES);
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

int main(int argc, char **argv)
{
    static const scenario scenarios[] = {
        {"all", all}, {"created", created}, {"brief", brief}, {"until", until}, {"threads", threads}, {NULL, NULL},
    };
    const bool is_threaded = argc > 1 && strcmp(argv[1], "threads") == 0;
    return run_scenario(argc, argv, scenarios, is_threaded ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE);
}
