/* overlap SCENARIO DIRECTORY: rank 0 starts sends, and then stays outside MPI until rank 1 has
 * made a file in the directory to say that it has all the data. */
#include <glob.h>
#include <stdbool.h>

#include "check.h"

enum { EAGER = 10000, JUST_LONG = 40000, LONG = (3 << 20) + 17, FLOOD = 1000 };
enum { DATA, TOKEN };
/* A wait that lasts this long has hung. */
enum { PATIENCE_MS = 120000 };

static const char *directory;
static int signals; /* that this rank has given or taken */

static void next_signal(char path[static 4096])
{
    signals++;
    snprintf(path, 4096, "%s/%d", directory, signals);
}

static void give_signal(void)
{
    char path[4096];
    next_signal(path);
    FILE *file = fopen(path, "w");
    require(file != NULL, "cannot make the file of this signal", signals);
    fclose(file);
}

static void await_signal(void)
{
    char path[4096];
    next_signal(path);
    for (int waited = 0; access(path, F_OK) != 0; waited++) {
        require(waited < PATIENCE_MS, "the peer cannot go on while this rank is outside MPI, at this signal", signals);
        usleep(1000);
    }
}

/* Overwrites the buffer, which the send must no longer need. */
static void finish_send(MPI_Request *request, uint8_t *out, size_t size)
{
    MPI_Wait(request, MPI_STATUS_IGNORE);
    explicit_bzero(out, size);
    free(out);
}

static void receive(int size, int tag)
{
    uint8_t *in = blank(size);
    MPI_Recv(in, size, MPI_BYTE, 0, tag, WORLD, MPI_STATUS_IGNORE);
    verify(in, size, tag);
}

typedef int send_call(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);

static void send_and_compute(send_call *call, int size)
{
    MPI_Request request;
    uint8_t *out = filled(size, DATA);
    call(out, size, MPI_BYTE, 1, DATA, WORLD, &request);
    await_signal();
    finish_send(&request, out, size);
}

static void one(send_call *call, int size)
{
    if (rank == 0) {
        send_and_compute(call, size);
    } else {
        receive(size, DATA);
        give_signal();
    }
}

static void buffered(void)
{
    int size = LONG + MPI_BSEND_OVERHEAD;
    void *buffer = blank(size);
    MPI_Buffer_attach(buffer, size);
    one(MPI_Ibsend, LONG);
    MPI_Buffer_detach(&buffer, &size);
    free(buffer);
}

/* The receiver begins only once all have been sent, and takes the last first. */
static void many(int count, int size)
{
    if (rank == 1) {
        await_signal();
        for (int tag = count - 1; tag >= 0; tag--) {
            receive(size, tag);
        }
        give_signal();
        return;
    }
    MPI_Request requests[FLOOD];
    uint8_t *out[FLOOD];
    for (int tag = 0; tag < count; tag++) {
        out[tag] = filled(size, tag);
        MPI_Isend(out[tag], size, MPI_BYTE, 1, tag, WORLD, &requests[tag]);
    }
    give_signal();
    await_signal();
    for (int tag = 0; tag < count; tag++) {
        finish_send(&requests[tag], out[tag], size);
    }
}

static void into_gaps(void)
{
    if (rank == 0) {
        send_and_compute(MPI_Isend, LONG);
        return;
    }
    MPI_Datatype every_other;
    MPI_Type_vector(LONG, 1, 2, MPI_BYTE, &every_other);
    MPI_Type_commit(&every_other);
    uint8_t *in = blank(2 * LONG);
    MPI_Recv(in, 1, every_other, 0, DATA, WORLD, MPI_STATUS_IGNORE);
    for (size_t i = 0; i < LONG; i++) {
        require(in[2 * i] == byte_at(i, DATA) && in[2 * i + 1] == 0, "wrong byte at this place of a vector", (long) i);
    }
    free(in);
    MPI_Type_free(&every_other);
    give_signal();
}

static void truncated(void)
{
    if (rank == 0) {
        send_and_compute(MPI_Isend, LONG);
        return;
    }
    uint8_t *in = blank(LONG);
    int class;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Error_class(MPI_Recv(in, LONG / 2, MPI_BYTE, 0, DATA, WORLD, MPI_STATUS_IGNORE), &class);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    require(class == MPI_ERR_TRUNCATE, "a short buffer gives this class of error", class);
    verify(in, LONG / 2, DATA);
    give_signal();
}

/* The sender has seen the receiver's answer, and has sent what there was room for, when it leaves MPI. */
static void left_midway(void)
{
    enum { SIZE = 4 * LONG };
    MPI_Request request;
    if (rank == 0) {
        uint8_t *out = filled(SIZE, DATA);
        MPI_Isend(out, SIZE, MPI_BYTE, 1, DATA, WORLD, &request);
        MPI_Recv(NULL, 0, MPI_BYTE, 1, TOKEN, WORLD, MPI_STATUS_IGNORE);
        give_signal();
        await_signal();
        finish_send(&request, out, SIZE);
        return;
    }
    uint8_t *in = blank(SIZE);
    MPI_Probe(0, DATA, WORLD, MPI_STATUS_IGNORE);
    MPI_Irecv(in, SIZE, MPI_BYTE, 0, DATA, WORLD, &request);
    MPI_Send(NULL, 0, MPI_BYTE, 0, TOKEN, WORLD);
    await_signal();
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    verify(in, SIZE, DATA);
    give_signal();
}

/* The sender comes back at moments that range from before its helper has begun to after that has finished. */
static void returning(void)
{
    for (int pause = 0; pause < 3000; pause += 150) {
        if (rank == 1) {
            receive(LONG, pause);
            continue;
        }
        MPI_Request request;
        uint8_t *out = filled(LONG, pause);
        MPI_Isend(out, LONG, MPI_BYTE, 1, pause, WORLD, &request);
        usleep(pause);
        finish_send(&request, out, LONG);
    }
}

/* Returns how often the helper has gone to sleep, or -1 if there is none. */
static long helper_sleeps(void)
{
    glob_t threads;
    long sleeps = -1;
    require(glob("/proc/self/task/*/status", 0, NULL, &threads) == 0, "cannot list the threads", 0);
    for (size_t i = 0; i < threads.gl_pathc; i++) {
        char line[256];
        FILE *status = fopen(threads.gl_pathv[i], "r");
        if (status == NULL) {
            continue;
        }
        const bool is_helper = fgets(line, sizeof line, status) != NULL && strstr(line, "xensock-helper") != NULL;
        while (is_helper && fgets(line, sizeof line, status) != NULL) {
            sscanf(line, "voluntary_ctxt_switches: %ld", &sleeps);
        }
        fclose(status);
    }
    globfree(&threads);
    return sleeps;
}

static void helper_falls_asleep(void)
{
    enum { QUIET_MS = 50 };
    long before = -1, after = helper_sleeps();
    require(after >= 0, "there is no helper", 0);
    for (int waited = 0; after != before; waited += QUIET_MS) {
        require(waited < PATIENCE_MS, "the helper keeps waking, and has slept this often", after);
        usleep(QUIET_MS * 1000);
        before = after;
        after = helper_sleeps();
    }
}

static void all(char **args)
{
    directory = args[0];
    /* The link has yet to connect. */
    one(MPI_Isend, LONG);
    require(rank == 0 || helper_sleeps() < 0, "a rank that has only received has a helper", 0);
    one(MPI_Isend, JUST_LONG);
    one(MPI_Issend, LONG);
    buffered();
    many(20, LONG / 8);
    many(FLOOD, EAGER);
    into_gaps();
    truncated();
    left_midway();
    returning();
    if (rank == 0) {
        helper_falls_asleep();
    }
}

/* The flood alone starts the helper, and meets a ring that has yet to grow. */
static void flood(char **args)
{
    directory = args[0];
    swap(1 - rank, 1 - rank, 8, TOKEN);
    many(FLOOD, EAGER);
}

int main(int argc, char **argv)
{
    static const scenario scenarios[] = {{"single", all}, {"threaded", all}, {"flood", flood}, {NULL, NULL}};
    const bool is_threaded = argc > 1 && strcmp(argv[1], "threaded") == 0;
    return run_scenario(argc, argv, scenarios, is_threaded ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE);
}
