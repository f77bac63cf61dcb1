/* What the test programs with two ranks have in common. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "xensock/xensock.h"

#define EXPECT(holds) ((holds) ? (void) 0 : (fprintf(stderr, "rank %u, %s:%d: not so: %s\n", rank, __FILE__, __LINE__, #holds), exit(1)))

static uint32_t rank;
static int channel; /* to the other process, for records */
static xs_setting settings[16];
static size_t setting_count;

/* Takes the settings from a list of NAME=VALUE that ends with NULL, and returns in both ranks.
 * Each is killed once it has run for the given time. */
static void start_ranks(char **arguments, unsigned seconds)
{
    for (; *arguments != NULL; arguments++) {
        const char *name = strsep(arguments, "=");
        settings[setting_count++] = (xs_setting){name, *arguments};
    }
    int ends[2];
    EXPECT(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0);
    rank = fork() == 0;
    channel = ends[rank];
    close(ends[1 - rank]);
    alarm(seconds);
}

/* Rank 0 waits for rank 1, and prints "passed" if that has succeeded. */
static void finish_ranks(void)
{
    if (rank == 0) {
        int status;
        EXPECT(wait(&status) > 0 && status == 0);
        puts("passed");
    }
}
