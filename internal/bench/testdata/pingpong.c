/* pingpong FLAGS OFFSET SAMPLES SIZE...: short samples of MPI ping-pong between
 * two ranks. Before and after each, the ranks bounce a bare flag in the page at
 * OFFSET of the file FLAGS, which tells how far apart their cores are just then.
 * FLAGS may be "-" where the ranks have no such file in common; the floor is then 0.
 * Rank 0 prints a line a sample: size, then floor, time and floor, one way, in ns. */
#include <fcntl.h>
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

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
    return flag_time(1000);
}

static double mpi_time(char *buffer, int size, int trips)
{
    double start = MPI_Wtime();
    for (int i = 0; i < trips; i++) {
        if (rank == 0) {
            MPI_Send(buffer, size, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
        }
        MPI_Recv(buffer, size, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (rank == 1) {
            MPI_Send(buffer, size, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
        }
    }
    return (MPI_Wtime() - start) / trips / 2;
}

/* Warms up for 0.2 s, and returns how many round trips take about 3 ms. */
static int calibrate(char *buffer, int size)
{
    int trips = 20, more = 1;
    mpi_time(buffer, size, 1);
    for (double start = MPI_Wtime(); more;) {
        int state[2] = {1 + (int) (1.5e-3 / mpi_time(buffer, size, trips)), MPI_Wtime() - start < 0.2};
        MPI_Bcast(state, 2, MPI_INT, 0, MPI_COMM_WORLD);
        trips = state[0];
        more = state[1];
    }
    return trips;
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (strcmp(argv[1], "-") != 0) {
        flags = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, open(argv[1], O_RDWR), atol(argv[2]));
        if (flags == MAP_FAILED) {
            perror(argv[1]);
            MPI_Abort(MPI_COMM_WORLD, 1);
        }
        flags[rank * 32] = 0;
    }
    MPI_Barrier(MPI_COMM_WORLD);

    int samples = atoi(argv[3]);
    double (*results)[3] = calloc(samples, sizeof *results);
    for (int arg = 4; arg < argc; arg++) {
        int size = atoi(argv[arg]);
        char *buffer = memset(aligned_alloc(4096, size / 4096 * 4096 + 4096), 1, size);
        int trips = calibrate(buffer, size);
        for (int i = 0; i < samples; i++) {
            results[i][0] = floor_time();
            results[i][1] = mpi_time(buffer, size, trips);
            results[i][2] = floor_time();
        }
        /* Printing wakes mpirun, so it waits until the samples are taken. */
        for (int i = 0; rank == 0 && i < samples; i++) {
            printf("sample %d %.1f %.1f %.1f\n", size, results[i][0] * 1e9, results[i][1] * 1e9, results[i][2] * 1e9);
        }
        fflush(stdout);
        free(buffer);
    }
    MPI_Finalize();
    return 0;
}
