/* start time: times the start and end of a job.
 * start memory: also finds each rank's memory after little and after much traffic with all others.
 * Rank 0 prints "figure KEY VALUE", in ms or MiB. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "clock.h"

enum { BLOCK = 64 << 10, REPEATS = 20 };

static int rank, ranks;

/* A shared page counts in equal parts for those that have touched it. */
static double mebibytes(void)
{
    FILE *file = fopen("/proc/self/smaps_rollup", "r");
    char line[256];
    double kibibytes = 0;
    while (file != NULL && fgets(line, sizeof line, file) != NULL && sscanf(line, "Pss: %lf", &kibibytes) != 1) {
    }
    if (kibibytes == 0) {
        fputs("no Pss in /proc/self/smaps_rollup\n", stderr);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    fclose(file);
    return kibibytes / 1024;
}

static void print_mean(double value, const char *key)
{
    double sum;
    MPI_Allreduce(&value, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0) {
        printf("figure %s %f\n", key, sum / ranks);
    }
}

/* MPI_Alltoall would route short messages through a few peers. */
static void swap_with_all(char *buffer, int size)
{
    for (int step = 1; step < ranks; step++) {
        MPI_Sendrecv(buffer, size, MPI_BYTE, (rank + step) % ranks, 0, buffer + BLOCK, size, MPI_BYTE,
                     (rank + ranks - step) % ranks, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    MPI_Barrier(MPI_COMM_WORLD);
}

int main(int argc, char **argv)
{
    static char buffer[2 * BLOCK];
    memset(buffer, 1, sizeof buffer);
    const double start = now();
    MPI_Init(&argc, &argv);
    const double initialized = now();
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    swap_with_all(buffer, 8);
    const double connected = now();
    if (strcmp(argv[1], "memory") == 0) {
        print_mean(mebibytes(), "little");
        for (int i = 0; i < REPEATS; i++) {
            swap_with_all(buffer, BLOCK);
        }
        print_mean(mebibytes(), "much");
    }
    print_mean(1e3 * (initialized - start), "init");
    print_mean(1e3 * (connected - initialized), "first");
    print_mean(1e3 * (connected - start), "ready");
    const double ending = now();
    MPI_Finalize();
    if (rank == 0) {
        printf("figure finalize %f\n", 1e3 * (now() - ending));
    }
    return 0;
}
