/* Short samples of something that ranks 0 and 1 do together.
 *
 * Before and after each sample, the two bounce a bare flag in the page at OFFSET
 * of the file FLAGS, which tells how far apart their cores are just then. FLAGS
 * may be "-" where they have no such file in common; the floor is then 0.
 * Rank 0 prints a line a sample: key, then floor, time and floor in ns. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <mpi.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "rota.h"

#ifndef SAMPLE_SECONDS
#define SAMPLE_SECONDS 2e-3
#endif

enum { CALIBRATION_TAG = 100, ROTA_OFFSET = 2048 };

typedef struct series {
    /* Returns the seconds for one trip. */
    double (*time)(const struct series *s, int trips);
    int operation, synchronisation; /* for time to choose by */
    char *buffer;
    int size, trips;
} series;

static int rank;
static uint64_t *flags, turn;

static double flag_time(int trips)
{
    double start = MPI_Wtime();
    for (int i = 0; i < trips; i++) {
        turn++;
        if (rank == 0) {
            __atomic_store_n(&flags[0], turn, __ATOMIC_RELEASE);
        }
        while (__atomic_load_n(&flags[rank == 0 ? 32 : 0], __ATOMIC_ACQUIRE) != turn) {
        }
        if (rank == 1) {
            __atomic_store_n(&flags[32], turn, __ATOMIC_RELEASE);
        }
    }
    return (MPI_Wtime() - start) / trips / 2;
}

static double floor_time(void)
{
    if (flags == NULL) {
        return 0;
    }
    flag_time(10);
    return flag_time(500);
}

static void map_flags(const char *file, const char *offset)
{
    if (strcmp(file, "-") == 0) {
        return;
    }
    flags = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, open(file, O_RDWR), atol(offset));
    if (flags == MAP_FAILED) {
        perror(file);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    flags[rank * 32] = 0;
}

/* mpirun binds no rank when there are more than cores. */
static void take_a_core(void)
{
    cpu_set_t allowed, own;
    sched_getaffinity(0, sizeof allowed, &allowed);
    for (int cpu = 0, found = 0; cpu < CPU_SETSIZE; cpu++) {
        if (CPU_ISSET(cpu, &allowed) && found++ == rank) {
            CPU_ZERO(&own);
            CPU_SET(cpu, &own);
            sched_setaffinity(0, sizeof own, &own);
        }
    }
}

/* Runs a series for a while, and finds how many trips make a sample. */
static void calibrate(series *s, double seconds)
{
    s->trips = 1;
    double start = MPI_Wtime();
    for (int more = 1, round = 0; more; round++) {
        double before = MPI_Wtime();
        s->time(s, s->trips);
        double now = MPI_Wtime();
        int state[2] = {2 + (int) (SAMPLE_SECONDS * s->trips / (now - before)), round < 3 || now - start < seconds};
        if (rank == 0) {
            MPI_Send(state, 2, MPI_INT, 1, CALIBRATION_TAG, MPI_COMM_WORLD);
        } else {
            MPI_Recv(state, 2, MPI_INT, 0, CALIBRATION_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }
        s->trips = state[0];
        more = state[1];
    }
}

static void take_sample(const series *s, double result[3])
{
    s->time(s, 2 + s->trips / 4);
    result[0] = floor_time();
    result[1] = s->time(s, s->trips);
    result[2] = floor_time();
}

/* The keys take turns, so that each meets every floor. */
static void measure(int samples, int count, char **keys, series (*series_for)(const char *key))
{
    rota turns = rota_join(flags == NULL ? NULL : (rota_page *) ((char *) flags + ROTA_OFFSET));
    rota_begin_turn(&turns);
    series *all = calloc(count, sizeof *all);
    for (series *s = all; s < all + count; s++) {
        *s = series_for(keys[s - all]);
        size_t room = s->size / 4096 * 4096 + 4096;
        s->buffer = memset(aligned_alloc(4096, room), 1, room);
        calibrate(s, 0.2 / count);
    }
    rota_end_turn(&turns);
    double (*results)[3] = calloc(samples * count, sizeof *results);
    for (int sample = 0; sample < samples; sample++) {
        rota_begin_turn(&turns);
        for (int i = 0; i < count; i++) {
            take_sample(&all[i], results[sample * count + i]);
        }
        rota_end_turn(&turns);
    }
    rota_leave(&turns);
    /* Printing wakes mpirun, so it waits until the samples are taken. */
    for (int i = 0; rank == 0 && i < samples * count; i++) {
        printf("sample %s %.1f %.1f %.1f\n", keys[i % count], results[i][0] * 1e9, results[i][1] * 1e9, results[i][2] * 1e9);
    }
}
