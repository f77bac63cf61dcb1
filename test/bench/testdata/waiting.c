/* waiting CASE...: what happens while one of two ranks waits for the other. A case is KIND/OPERATION/NUMBER,
 * and the functions below explain the kinds. Rank 0 prints "figure CASE/NAME VALUE". */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "clock.h"

enum { DATA, STAMP };
enum { BATCH = 10, MOST_REPEATS = 31 };

static const double CASE_SECONDS = 0.3, ABSENT_SECONDS = 0.1;

static int rank;

static void print_figure(const char *key, const char *name, double value)
{
    if (rank == 0) {
        printf("figure %s/%s %f\n", key, name, value);
    }
}

static void refuse(const char *word)
{
    fprintf(stderr, "no such case or operation: %s\n", word);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

static void compute(double seconds)
{
    const double end = now() + seconds;
    while (now() < end) {
    }
}

static void pass(int from, void *buffer, int size, int tag)
{
    if (rank == from) {
        MPI_Send(buffer, size, MPI_BYTE, 1 - rank, tag, MPI_COMM_WORLD);
    } else {
        MPI_Recv(buffer, size, MPI_BYTE, from, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
}

/* Rank 0 cannot finish any of these before rank 1 has begun it. */
static void perform(const char *operation, char *buffer, int size)
{
    if (strcmp(operation, "barrier") == 0) {
        MPI_Barrier(MPI_COMM_WORLD);
    } else if (strcmp(operation, "allreduce") == 0) {
        MPI_Allreduce(MPI_IN_PLACE, buffer, size / sizeof(double), MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    } else if (strcmp(operation, "receive") == 0) {
        pass(1, buffer, size, DATA);
    } else if (strcmp(operation, "pingpong") == 0) {
        pass(0, buffer, size, DATA);
        pass(1, buffer, size, DATA);
    } else {
        refuse(operation);
    }
}

/* Given each rank's reading of the clock, returns in rank 0 how many µs its own is later. */
static double delay(double reading)
{
    double earlier = reading;
    pass(1, &earlier, sizeof earlier, STAMP);
    return 1e6 * (reading - earlier);
}

/* repeat/OPERATION/BYTES: the mean time in µs, with no pause between operations. */
static void repeat(const char *key, const char *operation, int size)
{
    char *buffer = calloc(1, size + 1);
    perform(operation, buffer, size);
    double seconds = 0;
    int count = 0;
    while (seconds < CASE_SECONDS) {
        const double start = now();
        for (int i = 0; i < BATCH; i++) {
            perform(operation, buffer, size);
        }
        seconds += now() - start;
        count += BATCH;
        pass(0, &seconds, sizeof seconds, STAMP);
    }
    print_figure(key, "time", 1e6 * seconds / count);
    free(buffer);
}

static int ascending(const void *a, const void *b)
{
    const double left = *(const double *) a, right = *(const double *) b;
    return (left > right) - (left < right);
}

/* await/OPERATION/MILLISECONDS: rank 1 computes for so long before each operation. The figures are
 * the percentage of a core that rank 0's threads take, and the median of how many µs it is late. */
static void await(const char *key, const char *operation, int milliseconds)
{
    double delays[MOST_REPEATS], value = 0;
    const double seconds = milliseconds / 1e3;
    int repeats = 0;
    perform(operation, (char *) &value, sizeof value);
    const double start = now(), used = seconds_on(CLOCK_PROCESS_CPUTIME_ID);
    for (; repeats < MOST_REPEATS && repeats * seconds < CASE_SECONDS; repeats++) {
        if (rank == 1) {
            compute(seconds);
        }
        const double begun = now();
        perform(operation, (char *) &value, sizeof value);
        delays[repeats] = delay(rank == 0 ? now() : begun);
    }
    const double share = (seconds_on(CLOCK_PROCESS_CPUTIME_ID) - used) / (now() - start);
    qsort(delays, repeats, sizeof *delays, ascending);
    print_figure(key, "share", 100 * share);
    print_figure(key, "late", delays[repeats / 2]);
}

/* overlap/compute/BYTES, overlap/sleep/BYTES: rank 1 stays outside MPI for ABSENT_SECONDS between
 * MPI_Isend and MPI_Wait. The figure is the time in ms from MPI_Isend to the end of rank 0's MPI_Recv. */
static void overlap(const char *key, const char *activity, int size)
{
    char *buffer = memset(malloc(size + 1), rank, size);
    for (int i = 0; i < BATCH; i++) {
        perform("pingpong", buffer, size);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    double reading = now();
    if (rank == 0) {
        MPI_Recv(buffer, size, MPI_BYTE, 1, DATA, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        reading = now();
    } else {
        MPI_Request request;
        MPI_Isend(buffer, size, MPI_BYTE, 0, DATA, MPI_COMM_WORLD, &request);
        if (strcmp(activity, "sleep") == 0) {
            usleep(1e6 * ABSENT_SECONDS);
        } else {
            compute(ABSENT_SECONDS);
        }
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    print_figure(key, "arrival", delay(reading) / 1e3);
    free(buffer);
}

static void run_case(const char *key)
{
    char kind[16] = "", operation[16] = "";
    int number = 0;
    sscanf(key, "%15[a-z]/%15[a-z]/%d", kind, operation, &number);
    if (strcmp(kind, "repeat") == 0) {
        repeat(key, operation, number);
    } else if (strcmp(kind, "await") == 0) {
        await(key, operation, number);
    } else if (strcmp(kind, "overlap") == 0) {
        overlap(key, operation, number);
    } else {
        refuse(key);
    }
}

int main(int argc, char **argv)
{
    /* Printing wakes mpirun, so the figures wait in the buffer until the end. */
    static char output[1 << 16];
    setvbuf(stdout, output, _IOFBF, sizeof output);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int i = 1; i < argc; i++) {
        run_case(argv[i]);
    }
    fflush(stdout);
    MPI_Finalize();
    return 0;
}
