/* pingpong FLAGS OFFSET SAMPLES KEY...: short samples of MPI traffic between
 * ranks 0 and 1. A key is a size for ping-pong, "rate" for windows of 64
 * messages of 8 bytes, or "stream" for windows of 64 messages of 64 KiB. Further ranks greet those two, and then sleep.
 * The time is for one message, one way. sampling.h explains the rest. */
#include "sampling.h"

enum { WINDOW = 64, RATE_SIZE = 8, STREAM_SIZE = 64 << 10 };
enum { DATA, GREETING, END };

static int ranks;

static double pingpong_time(const series *s, int trips)
{
    double start = MPI_Wtime();
    for (int i = 0; i < trips; i++) {
        if (rank == 0) {
            MPI_Send(s->buffer, s->size, MPI_BYTE, 1, DATA, MPI_COMM_WORLD);
        }
        MPI_Recv(s->buffer, s->size, MPI_BYTE, 1 - rank, DATA, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (rank == 1) {
            MPI_Send(s->buffer, s->size, MPI_BYTE, 0, DATA, MPI_COMM_WORLD);
        }
    }
    return (MPI_Wtime() - start) / trips / 2;
}

static double window_time(const series *s, int trips)
{
    MPI_Request requests[WINDOW];
    const int size = s->size / WINDOW;
    double start = MPI_Wtime();
    for (int i = 0; i < trips; i++) {
        for (int j = 0; j < WINDOW; j++) {
            if (rank == 0) {
                MPI_Isend(s->buffer + j * size, size, MPI_BYTE, 1, DATA, MPI_COMM_WORLD, &requests[j]);
            } else {
                MPI_Irecv(s->buffer + j * size, size, MPI_BYTE, 0, DATA, MPI_COMM_WORLD, &requests[j]);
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

static series series_for(const char *key)
{
    if (strcmp(key, "rate") == 0) {
        return (series){.time = window_time, .size = WINDOW * RATE_SIZE};
    }
    if (strcmp(key, "stream") == 0) {
        return (series){.time = window_time, .size = WINDOW * STREAM_SIZE};
    }
    return (series){.time = pingpong_time, .size = atoi(key)};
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

static void talk(int argc, char **argv)
{
    for (int peer = 2; peer < ranks; peer++) {
        doze_until(peer, GREETING, 1000);
        MPI_Send(NULL, 0, MPI_BYTE, peer, GREETING, MPI_COMM_WORLD);
    }
    take_a_core();
    map_flags(argv[1], argv[2]);
    pingpong_time(&(series){0}, 1);
    measure(atoi(argv[3]), argc - 4, argv + 4, series_for);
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
