/* Two ranks exchange messages that consist of one text, for a test to search for. */
#include "check.h"

/* The largest messages make the rings grow, so that the first rings are given up early. */
static void exchange(char **args)
{
    size_t length = strlen(args[0]);
    for (int size = 64; size <= 4 << 20; size *= 4) {
        uint8_t *out = blank(size), *in = blank(size);
        for (int i = 0; i < size; i++) {
            out[i] = args[0][i % length];
        }
        MPI_Sendrecv(out, size, MPI_BYTE, 1 - rank, 0, in, size, MPI_BYTE, 1 - rank, 0, WORLD, MPI_STATUS_IGNORE);
        require(memcmp(in, out, size) == 0, "wrong byte in a message of this size", size);
        free(out);
        free(in);
    }
}

static void exchange_and_wait(char **args)
{
    exchange(args);
    MPI_Barrier(WORLD);
    printf("ready %d %d\n", rank, (int) getpid());
    fflush(stdout);
    for (;;) {
        pause();
    }
}

int main(int argc, char **argv)
{
    static const scenario scenarios[] = {{"finish", exchange}, {"wait", exchange_and_wait}, {NULL, NULL}};
    return run_scenario(argc, argv, scenarios, MPI_THREAD_SINGLE);
}
