/* Two ranks, one of which uses up its file descriptors before they first talk. */
#include "check.h"

#include <errno.h>
#include <sys/resource.h>
#include <sys/stat.h>

enum { LIMIT = 200 };

/* Takes all of the process's descriptors but the given number. */
static void use_up(int leave)
{
    struct rlimit limit;
    require(getrlimit(RLIMIT_NOFILE, &limit) == 0, "getrlimit", errno);
    limit.rlim_cur = LIMIT;
    require(setrlimit(RLIMIT_NOFILE, &limit) == 0, "setrlimit", errno);
    int taken[LIMIT];
    int count = 0;
    for (int fd = dup(STDERR_FILENO); fd >= 0; fd = dup(STDERR_FILENO)) {
        taken[count++] = fd;
    }
    require(errno == EMFILE && count >= leave, "too few descriptors to begin with", count);
    for (int i = 0; i < leave; i++) {
        close(taken[i]);
    }
}

/* Unlike MPI_Wait, this leaves the CPU to other tests. */
static void await(MPI_Request *request)
{
    int done = 0;
    while (!done) {
        usleep(1000);
        MPI_Test(request, &done, MPI_STATUS_IGNORE);
    }
}

/* leave RANK COUNT DIRECTORY: that rank keeps COUNT free descriptors, and then rank 0 calls rank 1.
 * It makes DIRECTORY to say that it is ready, since a message would connect the two. */
static void leave(char **args)
{
    const char *ready = args[2];
    if (rank == atoi(args[0])) {
        use_up(atoi(args[1]));
        require(mkdir(ready, 0700) == 0, "mkdir", errno);
    }
    while (access(ready, F_OK) != 0) {
        usleep(1000);
    }
    MPI_Request request;
    if (rank == 0) {
        MPI_Issend(NULL, 0, MPI_BYTE, 1, 0, WORLD, &request);
    } else {
        MPI_Irecv(NULL, 0, MPI_BYTE, 0, 0, WORLD, &request);
    }
    await(&request);
    swap(1 - rank, 1 - rank, 1000, 1);
}

int main(int argc, char **argv)
{
    const scenario scenarios[] = {{"leave", leave}, {NULL, NULL}};
    return run_scenario(argc, argv, scenarios, MPI_THREAD_SINGLE);
}
