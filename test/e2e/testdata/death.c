/* death SCENARIO DIRECTORY: rank 1 waits to be killed, and mpirun cannot see that
 * while DIRECTORY exists. The process that mpirun watches is not the rank but its
 * parent, and a child of the rank keeps the connection to mpirun open. */
#include <signal.h>
#include <sys/wait.h>

#include "check.h"

#if OMPI_MAJOR_VERSION >= 5
#include <mpi-ext.h>
#endif

enum { VICTIM = 1, LONG = 8 << 20, FLOOD = 8000, FLOOD_SIZE = 1000 };
enum { GREETING, TAKEN, GIVEN, NEVER };

static void die_with(const char *directory)
{
    for (int i = 0; i < 6000 && access(directory, F_OK) == 0; i++) {
        usleep(50000);
    }
    raise(SIGKILL);
}

static void greet_all(void)
{
    for (int step = 1; step < ranks; step++) {
        swap((rank + step) % ranks, (rank + ranks - step) % ranks, 100000, GREETING);
    }
}

static void ready(void)
{
    printf("ready %d %d\n", rank, getpid());
    fflush(stdout);
}

static void await_death(const char *directory)
{
    if (fork() == 0) {
        setsid();
        close(STDOUT_FILENO);
        close(STDERR_FILENO);
    } else {
        ready();
    }
    die_with(directory);
}

/* orphan: rank 0 waits for a message from rank 1. */
static void orphan(char **args)
{
    greet_all();
    if (rank == VICTIM) {
        await_death(args[0]);
    }
    ready();
    MPI_Recv(NULL, 0, MPI_BYTE, VICTIM, NEVER, WORLD, MPI_STATUS_IGNORE);
}

#if OMPI_MAJOR_VERSION >= 5
static void expect_failure(int error, const char *what)
{
    int class;
    MPI_Error_class(error, &class);
    require(class == MPIX_ERR_PROC_FAILED, what, error);
}

/* Leaves a long message half way to each of the others, and one half way from each. */
static void be_victim(const char *directory)
{
    MPI_Request request;
    /* Without a gap, the helper thread would finish this send, and make room for the others' messages too. */
    MPI_Datatype halves;
    MPI_Type_vector(2, LONG / 2, LONG / 2 + 1, MPI_BYTE, &halves);
    MPI_Type_commit(&halves);
    for (int peer = 0; peer < ranks; peer++) {
        if (peer != rank) {
            MPI_Isend(blank(LONG + 1), 1, halves, peer, GIVEN, WORLD, &request);
            MPI_Probe(peer, TAKEN, WORLD, MPI_STATUS_IGNORE);
        }
    }
    greet_all();
    for (int peer = 0; peer < ranks; peer++) {
        if (peer != rank) {
            MPI_Irecv(blank(LONG), LONG, MPI_BYTE, peer, TAKEN, WORLD, &request);
            MPI_Isend(NULL, 0, MPI_BYTE, peer, GREETING, WORLD, &request);
        }
    }
    await_death(directory);
}

static void lose_requests(MPI_Comm others)
{
    static const char *const names[] = {"a send under way", "a receive under way", "a receive", "a synchronous send",
                                        "a long send", "a long send behind a full ring"};
    static MPI_Request requests[6], flood[FLOOD];
    uint8_t *out = blank(LONG);
    MPI_Isend(out, LONG, MPI_BYTE, VICTIM, TAKEN, WORLD, &requests[0]);
    MPI_Issend(out, 1, MPI_BYTE, VICTIM, NEVER, WORLD, &requests[3]);
    MPI_Isend(out, LONG, MPI_BYTE, VICTIM, NEVER, WORLD, &requests[4]);
    greet_all();
    MPI_Recv(NULL, 0, MPI_BYTE, VICTIM, GREETING, WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < FLOOD; i++) {
        MPI_Isend(out, FLOOD_SIZE, MPI_BYTE, VICTIM, NEVER, WORLD, &flood[i]);
    }
    MPI_Irecv(blank(LONG), LONG, MPI_BYTE, VICTIM, GIVEN, WORLD, &requests[1]);
    MPI_Irecv(NULL, 0, MPI_BYTE, VICTIM, NEVER, WORLD, &requests[2]);
    MPI_Isend(out, LONG, MPI_BYTE, VICTIM, NEVER, WORLD, &requests[5]);
    MPI_Barrier(others);
    if (rank == 0) {
        ready();
    }
    for (int i = 0; i < 6; i++) {
        expect_failure(MPI_Wait(&requests[i], MPI_STATUS_IGNORE), names[i]);
    }
    /* The first of these had found room. */
    for (int i = 0; i < FLOOD - 1; i++) {
        MPI_Wait(&flood[i], MPI_STATUS_IGNORE);
    }
    expect_failure(MPI_Wait(&flood[FLOOD - 1], MPI_STATUS_IGNORE), "an eager send behind a full ring");
    expect_failure(MPI_Send(out, LONG, MPI_BYTE, VICTIM, NEVER, WORLD), "a later send");
}

/* survive: every kind of request to rank 1 fails, and the others go on. */
static void survive(char **args)
{
    MPI_Comm others, shrunk;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_split(WORLD, rank == VICTIM, 0, &others);
    greet_all();
    if (rank == VICTIM) {
        be_victim(args[0]);
    }
    lose_requests(others);
    int one = 1, sum = 0;
    require(MPIX_Comm_shrink(WORLD, &shrunk) == MPI_SUCCESS, "shrink", 0);
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, shrunk);
    require(sum == ranks - 1, "the number of survivors", sum);
    for (int peer = 0; peer < ranks; peer++) {
        if (peer != VICTIM) {
            swap(peer, peer, 1 << 20, GREETING);
        }
    }
    MPI_Barrier(shrunk);
    say("survived");
    rmdir(args[0]);
}
#endif

int main(int argc, char **argv)
{
    static const scenario scenarios[] = {
        {"orphan", orphan},
#if OMPI_MAJOR_VERSION >= 5
        {"survive", survive},
#endif
        {NULL, NULL},
    };
    if (argc == 3 && atoi(getenv("OMPI_COMM_WORLD_RANK")) == VICTIM && fork() != 0) {
        wait(NULL);
        die_with(argv[2]);
    }
    return run_scenario(argc, argv, scenarios, MPI_THREAD_SINGLE);
}
