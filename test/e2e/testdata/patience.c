/* Messages must arrive whatever else the two ends are doing. */
#include "check.h"

enum { DATA, RARE, PACE, STOP };

static void wait_for_file(const char *path)
{
    for (int i = 0; access(path, F_OK) != 0; i++) {
        require(i < 3000, "the message did not arrive while its sender was outside MPI", 0);
        usleep(10000);
    }
    unlink(path);
}

/* away PATH SIZE...: rank 0 sends two messages, and waits outside MPI for rank 1's word that it has both. */
static void away(char **args)
{
    for (char **arg = args + 1; *arg != NULL; arg++) {
        int size = atoi(*arg);
        uint8_t *buffer = rank == 0 ? filled(size, size) : blank(size);
        if (rank == 0) {
            MPI_Request requests[2];
            MPI_Isend(buffer, size, MPI_BYTE, 1, DATA, WORLD, &requests[0]);
            MPI_Isend(NULL, 0, MPI_BYTE, 1, STOP, WORLD, &requests[1]);
            wait_for_file(args[0]);
            MPI_Waitall(2, requests, (MPI_Status[2]){0});
        } else {
            MPI_Recv(NULL, 0, MPI_BYTE, 0, STOP, WORLD, MPI_STATUS_IGNORE);
            MPI_Recv(buffer, size, MPI_BYTE, 0, DATA, WORLD, MPI_STATUS_IGNORE);
            fclose(fopen(args[0], "w"));
        }
        verify(buffer, size, size);
    }
}

/* Rank 1 keeps rank 0 busy until the others, who speak only after long silences, have been heard. */
static void rare(char **args)
{
    enum { WORDS = 3 };
    MPI_Status status = {0};
    if (rank == 0) {
        double start = MPI_Wtime();
        for (int heard = 0; status.MPI_TAG != STOP; heard += status.MPI_TAG == RARE) {
            require(MPI_Wtime() - start < 60, "quiet peers go unheard", heard);
            MPI_Recv(NULL, 0, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
            if (status.MPI_TAG == PACE) {
                MPI_Send(NULL, 0, MPI_BYTE, 1, heard == WORDS * (ranks - 2) ? STOP : PACE, WORLD);
            }
        }
    } else if (rank == 1) {
        while (status.MPI_TAG != STOP) {
            MPI_Send(NULL, 0, MPI_BYTE, 0, PACE, WORLD);
            for (int i = 0; i < 500; i++) {
                MPI_Send(NULL, 0, MPI_BYTE, 0, DATA, WORLD);
            }
            MPI_Recv(NULL, 0, MPI_BYTE, 0, MPI_ANY_TAG, WORLD, &status);
        }
        MPI_Send(NULL, 0, MPI_BYTE, 0, STOP, WORLD);
    }
    for (int i = 0; rank > 1 && i < WORDS; i++) {
        usleep(200000);
        MPI_Ssend(NULL, 0, MPI_BYTE, 0, RARE, WORLD);
    }
}

/* A window over a job and the two processes that it spawns. */
static void family(char **args)
{
    MPI_Comm others, all;
    MPI_Comm_get_parent(&others);
    int child = others != MPI_COMM_NULL, own, size, *slot;
    if (!child) {
        MPI_Comm_spawn(args[-2], args - 1, 2, MPI_INFO_NULL, 0, WORLD, &others, MPI_ERRCODES_IGNORE);
    }
    MPI_Intercomm_merge(others, child, &all);
    MPI_Comm_rank(all, &own);
    MPI_Comm_size(all, &size);
    MPI_Win window;
    MPI_Win_allocate(sizeof *slot, sizeof *slot, MPI_INFO_NULL, all, &slot, &window);
    MPI_Win_fence(0, window);
    MPI_Put(&own, 1, MPI_INT, (own + 1) % size, 0, 1, MPI_INT, window);
    MPI_Win_fence(0, window);
    require(*slot == (own + size - 1) % size, "a wrong value in the window", *slot);
    MPI_Win_free(&window);
    MPI_Comm_free(&all);
    MPI_Comm_disconnect(&others);
}

int main(int argc, char **argv)
{
    static const scenario scenarios[] = {{"away", away}, {"rare", rare}, {"family", family}, {NULL, NULL}};
    return run_scenario(argc, argv, scenarios, MPI_THREAD_SINGLE);
}
