/* Times the start and end of a job, and finds each rank's memory after little
 * and after much traffic with all others. Rank 0 prints "figure VALUE LABEL". */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { BLOCK = 64 << 10, REPEATS = 20 };

static int rank, ranks;

static double milliseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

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

static void print_mean(double value, const char *label)
{
    double sum;
    MPI_Allreduce(&value, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0) {
        printf("figure %f %s\n", sum / ranks, label);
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
    double start = milliseconds();
    MPI_Init(&argc, &argv);
    double initialized = milliseconds();
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    swap_with_all(buffer, 8);
    double connected = milliseconds(), little = mebibytes();
    print_mean(initialized - start, "ms in MPI_Init");
    print_mean(connected - initialized, "ms for the first message to all");
    print_mean(little, "MiB a rank after that");
    for (int i = 0; i < REPEATS; i++) {
        swap_with_all(buffer, BLOCK);
    }
    print_mean(mebibytes(), "MiB a rank after 20 x 64 KiB to all");
    start = milliseconds();
    MPI_Finalize();
    if (rank == 0) {
        printf("figure %f ms in MPI_Finalize\n", milliseconds() - start);
    }
    return 0;
}
