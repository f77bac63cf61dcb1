/* What must hold when ranks reach their calls at very different times. */
#include "scenarios.h"

#include <string.h>
#include <sys/resource.h>
#include <time.h>

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double) time.tv_sec + (double) time.tv_nsec / 1e9;
}

/* Stays inside MPI, where whatever the others send ahead arrives. */
static void linger(double seconds)
{
    const double end = now() + seconds;
    while (now() < end) {
        int found;
        MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &found, MPI_STATUS_IGNORE);
    }
}

/* All ranks must share a kernel, and so a clock. */
void check_barriers(void)
{
    for (int late = 0; late < ranks; late++) {
        if (rank == late) {
            linger(0.01);
        }
        double entered = now();
        MPI_Barrier(WORLD);
        const double left = now();
        MPI_Bcast(&entered, 1, MPI_DOUBLE, late, WORLD);
        require(left >= entered, "this rank left a barrier before another had entered it");
    }
}

static long peak_bytes(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss * 1024;
}

/* Neither the root of a broadcast nor a leaf of a reduction has to wait for anyone. */
static void outrun(collective which, int slow, int calls, int count)
{
    long *numbers = allocate(count, sizeof(long)), *sums = allocate(count, sizeof(long));
    if (rank == slow) {
        linger(0.1);
    }
    for (long i = 0; i < calls; i++) {
        const bool contributes = which == REDUCE || rank == 0;
        numbers[0] = numbers[count - 1] = contributes ? i : -1;
        if (which == BCAST) {
            MPI_Bcast(numbers, count, MPI_LONG, 0, WORLD);
            require(numbers[0] == i && numbers[count - 1] == i, "a broadcast has another's data");
        } else {
            MPI_Reduce(numbers, sums, count, MPI_LONG, MPI_SUM, slow, WORLD);
            require(rank != slow || (sums[0] == i * ranks && sums[count - 1] == i * ranks), "a reduction has another's data");
        }
    }
    release_all();
}

void run_ahead(void)
{
    enum { SHORT_CALLS = 70000, LONG_CALLS = 1500, LONG_COUNT = 4096, MOST_GROWTH = 24 << 20 };
    const long before = peak_bytes();
    for (collective which = BCAST; which <= REDUCE; which++) {
        outrun(which, ranks - 1, LONG_CALLS, LONG_COUNT);
    }
    require(peak_bytes() - before < MOST_GROWTH, "a slow rank has stored all that the others sent ahead");
    /* There are more of these than 16 bits can count. */
    for (collective which = BCAST; which <= REDUCE; which++) {
        outrun(which, ranks - 1, SHORT_CALLS, 1);
    }
}

/* It goes by the peak of the process's memory, so it must be the job's first scenario. */
void gather_without_a_copy(void)
{
    enum { BLOCK = 6 << 20 };
    const long result_size = (long) ranks * BLOCK;
    char *result = allocate(ranks, BLOCK);
    memset(result, rank + 1, (size_t) result_size);
    const long before = peak_bytes();
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, result, BLOCK, MPI_BYTE, WORLD);
    require(peak_bytes() - before < result_size * 3 / 4, "an allgather has made a copy of its result");
    for (int owner = 0; owner < ranks; owner++) {
        const char *bytes = result + (long) owner * BLOCK;
        require(bytes[0] == owner + 1 && memcmp(bytes, bytes + 1, BLOCK - 1) == 0, "an allgather has misplaced a block");
    }
    release_all();
}

/* A new communicator takes the number of one that was freed, and its first call may arrive before it is ready. */
void reuse_communicators(void)
{
    enum { TIMES = 200 };
    for (int i = 0; i < TIMES; i++) {
        MPI_Comm first, second;
        MPI_Comm_dup(WORLD, &first);
        MPI_Comm_split(WORLD, 0, -rank, &second);
        const int root = i % ranks;
        int on_first = rank == root ? i : -1, on_second = rank == ranks - 1 - root ? -i : 1;
        MPI_Bcast(&on_first, 1, MPI_INT, root, first);
        MPI_Comm_free(&first);
        MPI_Bcast(&on_second, 1, MPI_INT, root, second);
        MPI_Comm_free(&second);
        require(on_first == i && on_second == -i, "a broadcast has another communicator's data");
    }
}
