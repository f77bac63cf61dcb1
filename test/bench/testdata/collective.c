/* collective FLAGS OFFSET SAMPLES KEY...: short samples of collectives on two ranks. A key is
 * OPERATION/BYTES, with a name from the table below, and the bytes that one rank gives to one other.
 * The data are doubles, and reductions add them. The time is for one call. sampling.h explains the rest. */
#define SAMPLE_SECONDS 1e-3
#include "sampling.h"

enum { RANKS = 2, MOST_BYTES = 16 << 20 };

static double *received;

/* Each of these returns the last value that the rank has got. Rank r gives r + 1. */
typedef double operation(double *given, int count, int root);

static double barrier(double *given, int count, int root)
{
    MPI_Barrier(MPI_COMM_WORLD);
    return 0;
}

static double allreduce(double *given, int count, int root)
{
    MPI_Allreduce(given, received, count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    return received[count - 1];
}

/* Each root passes on what it has just received, as in ping-pong. */
static double bcast(double *given, int count, int root)
{
    MPI_Bcast(given, count, MPI_DOUBLE, root, MPI_COMM_WORLD);
    return given[count - 1];
}

static double reduce(double *given, int count, int root)
{
    MPI_Reduce(given, received, count, MPI_DOUBLE, MPI_SUM, root, MPI_COMM_WORLD);
    return received[count - 1];
}

static double allgather(double *given, int count, int root)
{
    MPI_Allgather(given, count, MPI_DOUBLE, received, count, MPI_DOUBLE, MPI_COMM_WORLD);
    return received[RANKS * count - 1];
}

static double alltoall(double *given, int count, int root)
{
    MPI_Alltoall(given, count, MPI_DOUBLE, received, count, MPI_DOUBLE, MPI_COMM_WORLD);
    return received[RANKS * count - 1];
}

/* A program writes its data before it sends them. Data that never change stay in the cache of whoever has read them. */
static double fresh_alltoall(double *given, int count, int root)
{
    memset(given, 0, RANKS * count * sizeof *given);
    given[RANKS * count - 1] = given[count - 1] = rank + 1;
    return alltoall(given, count, root);
}

static const struct {
    const char *name;
    operation *call;
    int blocks_given, blocks_received;
    double result;
} operations[] = {
    {"Barrier", barrier, 1, 0, 0}, {"Allreduce", allreduce, 1, 1, 3},     {"Bcast", bcast, 1, 0, 1},
    {"Reduce", reduce, 1, 1, 3},   {"Allgather", allgather, 1, RANKS, 2}, {"Alltoall", alltoall, RANKS, RANKS, 2},
    {"FreshAlltoall", fresh_alltoall, RANKS, RANKS, 2},
};

/* A trip has a call with each root. With one root, that rank could run ahead of the other. */
static double collective_time(const series *s, int trips)
{
    operation *call = operations[s->operation].call;
    double *given = (double *) s->buffer;
    const int all = s->size / sizeof *given;
    const int count = all / operations[s->operation].blocks_given;
    const int all_received = count * operations[s->operation].blocks_received;
    for (int end = all; end > 0; end -= count) {
        given[end - 1] = rank + 1;
    }
    if (all_received > 0) {
        received[all_received - 1] = 0;
    }
    double result = 0;
    const double start = MPI_Wtime();
    for (int i = 0; i < trips; i++) {
        call(given, count, 0);
        result = call(given, count, 1);
    }
    const double seconds = MPI_Wtime() - start;
    if (result != operations[s->operation].result) {
        fprintf(stderr, "rank %d: %s of %d doubles gave %g\n", rank, operations[s->operation].name, count, result);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    return seconds / trips / RANKS;
}

static series series_for(const char *key)
{
    char name[16] = "";
    int bytes = 0;
    sscanf(key, "%15[A-Za-z]/%d", name, &bytes);
    for (size_t i = 0; i < sizeof operations / sizeof *operations; i++) {
        const int fits = operations[i].call == barrier || (bytes > 0 && bytes <= MOST_BYTES && bytes % sizeof(double) == 0);
        if (strcmp(operations[i].name, name) == 0 && fits) {
            return (series){.time = collective_time, .operation = i, .size = bytes * operations[i].blocks_given};
        }
    }
    fprintf(stderr, "no such key: %s (sizes are multiples of 8 bytes, up to %d)\n", key, MOST_BYTES);
    MPI_Abort(MPI_COMM_WORLD, 1);
    return (series){0};
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    take_a_core();
    map_flags(argv[1], argv[2]);
    received = aligned_alloc(4096, RANKS * MOST_BYTES);
    MPI_Barrier(MPI_COMM_WORLD);
    measure(atoi(argv[3]), argc - 4, argv + 4, series_for);
    MPI_Finalize();
    return 0;
}
