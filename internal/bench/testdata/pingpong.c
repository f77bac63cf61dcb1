/* pingpong FLAGS OFFSET SAMPLES KEY...: short samples of MPI traffic between
 * ranks 0 and 1. A key is a size for ping-pong, or "rate" for windows of 64
 * messages of 8 bytes. Further ranks greet those two, and then sleep.
 *
 * Before and after each sample, the two bounce a bare flag in the page at OFFSET
 * of the file FLAGS, which tells how far apart their cores are just then. FLAGS
 * may be "-" where they have no such file in common; the floor is then 0.
 * Rank 0 prints a line a sample: key, then floor, time and floor in ns. The time
 * is for one message, one way. */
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

enum { WINDOW = 64, RATE_SIZE = 8 };
enum { DATA, GREETING, END };

typedef struct {
    const char *key;
    double (*time)(char *buffer, int size, int trips);
    char *buffer;
    int size, trips;
} series;

static int rank, ranks;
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

static double pingpong_time(char *buffer, int size, int trips)
{
    double start = MPI_Wtime();
    for (int i = 0; i < trips; i++) {
        if (rank == 0) {
            MPI_Send(buffer, size, MPI_BYTE, 1, DATA, MPI_COMM_WORLD);
        }
        MPI_Recv(buffer, size, MPI_BYTE, 1 - rank, DATA, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (rank == 1) {
            MPI_Send(buffer, size, MPI_BYTE, 0, DATA, MPI_COMM_WORLD);
        }
    }
    return (MPI_Wtime() - start) / trips / 2;
}

static double window_time(char *buffer, int size, int trips)
{
    MPI_Request requests[WINDOW];
    double start = MPI_Wtime();
    for (int i = 0; i < trips; i++) {
        for (int j = 0; j < WINDOW; j++) {
            if (rank == 0) {
                MPI_Isend(buffer + j * size, size, MPI_BYTE, 1, DATA, MPI_COMM_WORLD, &requests[j]);
            } else {
                MPI_Irecv(buffer + j * size, size, MPI_BYTE, 0, DATA, MPI_COMM_WORLD, &requests[j]);
            }
        }
        MPI_Waitall(WINDOW, requests, MPI_STATUSES_IGNORE);
        if (rank == 0) {
            MPI_Recv(NULL, 0, MPI_BYTE, 1, DATA, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        } else {
            MPI_Send(NULL, 0, MPI_BYTE, 0, DATA, MPI_COMM_WORLD);
        }
    }
    return (MPI_Wtime() - start) / trips / WINDOW;
}

/* Runs a series for a while, and finds how many trips take about 2 ms. */
static void calibrate(series *s, double seconds)
{
    s->trips = 1;
    double start = MPI_Wtime();
    for (int more = 1, round = 0; more; round++) {
        double before = MPI_Wtime();
        s->time(s->buffer, s->size, s->trips);
        double now = MPI_Wtime();
        int state[2] = {2 + (int) (2e-3 * s->trips / (now - before)), round < 3 || now - start < seconds};
        if (rank == 0) {
            MPI_Send(state, 2, MPI_INT, 1, DATA, MPI_COMM_WORLD);
        } else {
            MPI_Recv(state, 2, MPI_INT, 0, DATA, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }
        s->trips = state[0];
        more = state[1];
    }
}

/* The keys take turns, so that each meets every floor. */
static void measure(int samples, int count, char **keys)
{
    series *all = calloc(count, sizeof *all);
    for (series *s = all; s < all + count; s++) {
        int rate = strcmp(keys[s - all], "rate") == 0;
        *s = (series){keys[s - all], rate ? window_time : pingpong_time, NULL, rate ? RATE_SIZE : atoi(keys[s - all]), 0};
        size_t room = s->size / 4096 * 4096 + 4096;
        s->buffer = memset(aligned_alloc(4096, room), 1, room);
        calibrate(s, 0.2 / count);
    }
    double (*results)[3] = calloc(samples * count, sizeof *results);
    for (int i = 0; i < samples * count; i++) {
        series *s = &all[i % count];
        s->time(s->buffer, s->size, 2 + s->trips / 4);
        results[i][0] = floor_time();
        results[i][1] = s->time(s->buffer, s->size, s->trips);
        results[i][2] = floor_time();
    }
    /* Printing wakes mpirun, so it waits until the samples are taken. */
    for (int i = 0; rank == 0 && i < samples * count; i++) {
        printf("sample %s %.1f %.1f %.1f\n", keys[i % count], results[i][0] * 1e9, results[i][1] * 1e9, results[i][2] * 1e9);
    }
}

/* Receives without taking a core from the others. */
static void doze_until(int from, int tag, int microseconds)
{
    MPI_Request request;
    MPI_Irecv(NULL, 0, MPI_BYTE, from, tag, MPI_COMM_WORLD, &request);
    for (int done = 0; MPI_Test(&request, &done, MPI_STATUS_IGNORE), !done;) {
        usleep(microseconds);
    }
}

static void be_silent(void)
{
    for (int talker = 0; talker < 2; talker++) {
        MPI_Request request;
        MPI_Isend(NULL, 0, MPI_BYTE, talker, GREETING, MPI_COMM_WORLD, &request);
        doze_until(talker, GREETING, 20000);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    doze_until(0, END, 500000);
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

static void talk(int argc, char **argv)
{
    for (int peer = 2; peer < ranks; peer++) {
        doze_until(peer, GREETING, 1000);
        MPI_Send(NULL, 0, MPI_BYTE, peer, GREETING, MPI_COMM_WORLD);
    }
    take_a_core();
    if (strcmp(argv[1], "-") != 0) {
        flags = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, open(argv[1], O_RDWR), atol(argv[2]));
        if (flags == MAP_FAILED) {
            perror(argv[1]);
            MPI_Abort(MPI_COMM_WORLD, 1);
        }
        flags[rank * 32] = 0;
    }
    pingpong_time(NULL, 0, 1);
    measure(atoi(argv[3]), argc - 4, argv + 4);
    for (int peer = 2; rank == 0 && peer < ranks; peer++) {
        MPI_Send(NULL, 0, MPI_BYTE, peer, END, MPI_COMM_WORLD);
    }
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (rank < 2) {
        talk(argc, argv);
    } else {
        be_silent();
    }
    MPI_Finalize();
    return 0;
}
