/* unsent SCENARIO: under ULFM, rank 0 has sends of every kind under way to ranks that die. Each other rank is
 * the victim of one case. A victim stops itself first, so that it takes no more. */
#include <malloc.h>
#include <signal.h>
#include <stdbool.h>

#include "check.h"

#ifndef MPI_ERR_PROC_FAILED
#define MPI_ERR_PROC_FAILED MPI_ERR_OTHER /* only so that this compiles without ULFM */
#endif

enum { SHORT = 1000, LONG = 1 << 20, ATTACHED = 16 * LONG, FLOOD = 20000 };
enum { GREETING, STOP, TAKEN, NEVER };

typedef struct {
    int rank, pid;
} victim;

static uint8_t *out;
static bool is_threaded;

static void succeeds(int error, const char *what)
{
    require(error == MPI_SUCCESS, what, error);
}

static void is_lost(int error, const char *what)
{
    int class;
    MPI_Error_class(error, &class);
    require(class == MPI_ERR_PROC_FAILED, what, error);
}

static bool is_stopped(int pid)
{
    char path[64], state = 0;
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    FILE *stat = fopen(path, "r");
    require(stat != NULL && fscanf(stat, "%*d %*s %c", &state) == 1, "cannot read the state of this process", pid);
    fclose(stat);
    return state == 'T';
}

static void progress(void)
{
    int flag;
    MPI_Iprobe(MPI_ANY_SOURCE, NEVER, MPI_COMM_SELF, &flag, MPI_STATUS_IGNORE);
}

static void stop(const victim *v)
{
    MPI_Send(NULL, 0, MPI_BYTE, v->rank, STOP, WORLD);
    while (!is_stopped(v->pid)) {
        usleep(500);
    }
}

/* Fills the ring or the socket with sends that nobody waits for, so that later ones are queued. */
static void flood(const victim *v)
{
    for (int i = 0; i < FLOOD; i++) {
        MPI_Request request;
        MPI_Isend(out, SHORT, MPI_BYTE, v->rank, NEVER, WORLD, &request);
        MPI_Request_free(&request);
    }
}

static void attach(void)
{
    static char buffer[ATTACHED];
    succeeds(MPI_Buffer_attach(buffer, sizeof buffer), "attach");
}

static void detach(void)
{
    void *buffer;
    int size;
    succeeds(MPI_Buffer_detach(&buffer, &size), "detach");
}

/* These have been announced, and await an answer. */
static void buffered_and_announced(const victim *v)
{
    MPI_Request held, persistent;
    stop(v);
    attach();
    succeeds(MPI_Bsend(out, LONG, MPI_BYTE, v->rank, NEVER, WORLD), "a buffered send");
    MPI_Ibsend(out, LONG, MPI_BYTE, v->rank, NEVER, WORLD, &held);
    MPI_Bsend_init(out, LONG, MPI_BYTE, v->rank, NEVER, WORLD, &persistent);
    for (int i = 0; i < 2; i++) {
        MPI_Start(&persistent);
        MPI_Wait(&persistent, MPI_STATUS_IGNORE);
    }
    kill(v->pid, SIGKILL);
    detach();
    succeeds(MPI_Wait(&held, MPI_STATUS_IGNORE), "a send that had been buffered");
    MPI_Request_free(&persistent);

    attach();
    MPI_Ibsend(out, LONG, MPI_BYTE, v->rank, NEVER, WORLD, &held);
    detach();
    MPI_Wait(&held, MPI_STATUS_IGNORE);
}

static void buffered_and_queued(const victim *v)
{
    stop(v);
    flood(v);
    attach();
    succeeds(MPI_Bsend(out, LONG, MPI_BYTE, v->rank, NEVER, WORLD), "a buffered send");
    kill(v->pid, SIGKILL);
    detach();
}

/* The victim has matched these, so their data is on its way. Depending on the flags parameter, the
 * plain one goes by put or get. */
static void matched(const victim *v)
{
    MPI_Request plain;
    attach();
    succeeds(MPI_Bsend(out, 8 * LONG, MPI_BYTE, v->rank, TAKEN, WORLD), "a buffered send");
    MPI_Isend(out, 8 * LONG, MPI_BYTE, v->rank, TAKEN, WORLD, &plain);
    stop(v);
    flood(v);
    for (int i = 0; i < 100; i++) {
        progress();
    }
    kill(v->pid, SIGKILL);
    detach();
    is_lost(MPI_Wait(&plain, MPI_STATUS_IGNORE), "a send under way");
}

/* Unlike a wait or a test, MPI_Request_get_status does not fail a dead peer's request by itself. */
static void polled(const victim *v)
{
    MPI_Request requests[3];
    stop(v);
    flood(v);
    MPI_Isend(out, SHORT, MPI_BYTE, v->rank, NEVER, WORLD, &requests[0]);
    MPI_Issend(out, SHORT, MPI_BYTE, v->rank, NEVER, WORLD, &requests[1]);
    MPI_Isend(out, LONG, MPI_BYTE, v->rank, NEVER, WORLD, &requests[2]);
    kill(v->pid, SIGKILL);
    for (int i = 0; i < 3; i++) {
        for (int is_complete = is_threaded; !is_complete;) {
            MPI_Request_get_status(requests[i], &is_complete, MPI_STATUS_IGNORE);
        }
        is_lost(MPI_Wait(&requests[i], MPI_STATUS_IGNORE), "a queued send");
    }
}

static long heap_bytes(void)
{
    const struct mallinfo2 heap = mallinfo2();
    return (long) (heap.uordblks + heap.hblkhd);
}

/* Open MPI uses the request of a blocking send again at once, here for a rank that lives. And
 * once the first flood has ended, its requests and fragments must serve for the second. */
static void reused(const victim *v)
{
    stop(v);
    flood(v);
    kill(v->pid, SIGKILL);
    is_lost(MPI_Send(out, LONG, MPI_BYTE, v->rank, NEVER, WORLD), "a blocking send");
    MPI_Request request;
    uint8_t *in = blank(LONG);
    MPI_Irecv(in, LONG, MPI_BYTE, 0, TAKEN, MPI_COMM_SELF, &request);
    succeeds(MPI_Send(out, LONG, MPI_BYTE, 0, TAKEN, MPI_COMM_SELF), "a send to a living rank");
    succeeds(MPI_Wait(&request, MPI_STATUS_IGNORE), "its receive");
    verify(in, LONG, 1);

    long before = 0;
    for (int round = 0; round < 3; round++) {
        before = heap_bytes();
        flood(v);
        /* This is queued behind the flood. */
        attach();
        MPI_Ibsend(out, LONG, MPI_BYTE, v->rank, NEVER, WORLD, &request);
        detach();
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    require(heap_bytes() - before < LONG, "sends to a dead rank keep this many bytes", heap_bytes() - before);
}

static void (*const cases[])(const victim *v) = {buffered_and_announced, buffered_and_queued, matched, polled, reused};
enum { CASES = sizeof cases / sizeof *cases };

static void be_victim(void)
{
    for (int i = 0; cases[rank - 1] == matched && i < 2; i++) {
        MPI_Probe(0, STOP, WORLD, MPI_STATUS_IGNORE);
        MPI_Request request;
        MPI_Irecv(blank(8 * LONG), 8 * LONG, MPI_BYTE, 0, TAKEN, WORLD, &request);
    }
    MPI_Recv(NULL, 0, MPI_BYTE, 0, STOP, WORLD, MPI_STATUS_IGNORE);
    raise(SIGSTOP);
}

static void all(char **args)
{
    int pid = getpid(), pids[1 + CASES];
    require(ranks == 1 + CASES, "it needs this many ranks", 1 + CASES);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    out = filled(8 * LONG, 1);
    /* This connects rank 0 to each victim, and no rank is still in a collective when the first dies. */
    if (rank != 0) {
        MPI_Ssend(&pid, 1, MPI_INT, 0, GREETING, WORLD);
        be_victim();
    }
    for (int i = 1; i <= CASES; i++) {
        MPI_Recv(&pids[i], 1, MPI_INT, i, GREETING, WORLD, MPI_STATUS_IGNORE);
    }
    for (int i = 1; i <= CASES; i++) {
        printf("case %d\n", i);
        fflush(stdout);
        cases[i - 1](&(victim){i, pids[i]});
    }
}

int main(int argc, char **argv)
{
    static const scenario scenarios[] = {{"single", all}, {"threaded", all}, {NULL, NULL}};
    is_threaded = argc > 1 && strcmp(argv[1], "threaded") == 0;
    return run_scenario(argc, argv, scenarios, is_threaded ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE);
}
