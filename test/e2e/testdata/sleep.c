/* Ranks that wait. This program has its own ppoll and nanosleep, and so it sees each sleep of libxensock's. It can
 * also put off the timer that ends a sleep, after which only a wake-up lets the scenario go on.
 *
 * The first argument of each scenario is a file, through which the two ranks watch each other outside MPI. */
#define _GNU_SOURCE
#include "check.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>

#define MILLISECOND 1000000L
#define SECOND (1000 * MILLISECOND)

enum {
    MAX_TIMEOUTS = 8, /* on a crowded machine, a peer may now and then take longer than the timer that was put off */
    LONG_MESSAGE = 1 << 20
};

static struct {
    atomic_long sleeps[2];
    atomic_int step, pid;
    atomic_bool is_released;
    clockid_t clock;
} *board;

static _Thread_local bool is_watched; /* the threads of Open MPI and of xensock are not */
static _Thread_local bool needs_wake_up;
static _Thread_local void (*before_sleep)(long nanoseconds);

int ppoll(struct pollfd *sources, nfds_t count, const struct timespec *limit, const sigset_t *mask)
{
    static atomic_int timeouts;
    struct timespec left = limit != NULL ? *limit : (struct timespec){0};
    if (is_watched) {
        board->sleeps[rank]++;
    }
    if (before_sleep != NULL) {
        before_sleep(left.tv_nsec);
    }
    if (needs_wake_up) {
        left.tv_nsec = SECOND / 2;
    }
    const int ready = (int) syscall(SYS_ppoll, sources, count, limit != NULL ? &left : NULL, mask, _NSIG / 8);
    if (needs_wake_up && ready == 0) {
        timeouts++;
        require(timeouts <= MAX_TIMEOUTS, "nobody ends the sleeps", board->sleeps[rank]);
    }
    return ready;
}

/* A sleep that is too short to be worth a wake-up comes here. */
int nanosleep(const struct timespec *length, struct timespec *left)
{
    if (is_watched) {
        board->sleeps[rank]++;
    }
    return (int) syscall(SYS_nanosleep, length, left);
}

/* This is all that a yield does for a rank in another guest. */
int sched_yield(void)
{
    return 0;
}

static long now(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

#define AWAIT(condition, what)                                                                                        \
    for (const long start = now(CLOCK_MONOTONIC); !(condition); usleep(200)) {                                        \
        require(now(CLOCK_MONOTONIC) - start < 60 * SECOND, what, board->step);                                       \
    }

static void await_sleep(int sleeper)
{
    const long before = board->sleeps[sleeper];
    AWAIT(board->sleeps[sleeper] > before, "a blocked rank does not sleep");
}

static void watch(const char *file)
{
    const int fd = open(file, O_RDWR | O_CREAT, 0600);
    require(fd >= 0 && ftruncate(fd, sizeof *board) == 0, "cannot make the file", fd);
    board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    require(board != MAP_FAILED, "cannot map the file", fd);
    swap(1 - rank, 1 - rank, 8, 0);
    is_watched = true;
}

static void send_int(int to, int tag)
{
    MPI_Send(&tag, 1, MPI_INT, to, tag, WORLD);
}

static void receive_int(int from, int tag)
{
    int value = -1;
    MPI_Recv(&value, 1, MPI_INT, from, tag, WORLD, MPI_STATUS_IGNORE);
    require(value == tag, "wrong value", value);
}

/* Repeats a round until the sleeps of the two ranks have grown by so many. */
static void repeat_until_slept(void (*round)(void), long wanted, int max_rounds)
{
    const long before = board->sleeps[0] + board->sleeps[1];
    needs_wake_up = true;
    for (int rounds = 0, is_done = 0; !is_done; rounds++) {
        require(rounds < max_rounds, "ranks on one core do not sleep", board->sleeps[0] + board->sleeps[1] - before);
        round();
        is_done = board->sleeps[0] + board->sleeps[1] - before >= wanted;
        MPI_Bcast(&is_done, 1, MPI_INT, 0, WORLD);
    }
    needs_wake_up = false;
}

static void short_round(void)
{
    swap(1 - rank, 1 - rank, 8, 1);
    MPI_Barrier(WORLD);
}

/* With a small ring, the sender waits for room many times. */
static void long_round(void)
{
    if (rank == 0) {
        uint8_t *out = filled(LONG_MESSAGE, 1);
        MPI_Send(out, LONG_MESSAGE, MPI_BYTE, 1, 2, WORLD);
        free(out);
    } else {
        uint8_t *in = blank(LONG_MESSAGE);
        MPI_Recv(in, LONG_MESSAGE, MPI_BYTE, 0, 2, WORLD, MPI_STATUS_IGNORE);
        verify(in, LONG_MESSAGE, 1);
    }
}

/* A program may have work to do between two of these calls. */
static void poll_without_sleeping(void)
{
    const long before = board->sleeps[rank];
    int value, flag;
    MPI_Request request;
    MPI_Irecv(&value, 1, MPI_INT, 1 - rank, 3, WORLD, &request);
    for (const long start = now(CLOCK_MONOTONIC); now(CLOCK_MONOTONIC) - start < 30 * MILLISECOND;) {
        MPI_Test(&request, &flag, MPI_STATUS_IGNORE);
        MPI_Iprobe(1 - rank, 4, WORLD, &flag, MPI_STATUS_IGNORE);
    }
    require(board->sleeps[rank] == before, "a call that only polls has slept", board->sleeps[rank] - before);
    send_int(1 - rank, 3);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* The two ranks have one core. */
static void one_core(char **args)
{
    watch(args[0]);
    repeat_until_slept(short_round, 300, 3000);
    repeat_until_slept(long_round, 100, 1000);
    poll_without_sleeping();
}

typedef enum { RECV, PROBE, MPROBE, WAIT, WAITANY, WAITALL, WAITSOME, SSEND, BARRIER, ALLREDUCE, CALLS } call;

static void block_in(call which)
{
    int value = which, index, count;
    MPI_Request request;
    MPI_Message message;
    if (which >= WAIT && which <= WAITSOME) {
        MPI_Irecv(&value, 1, MPI_INT, 0, which, WORLD, &request);
    }
    switch (which) {
    case PROBE:
        MPI_Probe(0, which, WORLD, MPI_STATUS_IGNORE);
        /* fall through */
    case RECV:
        receive_int(0, which);
        break;
    case MPROBE:
        MPI_Mprobe(0, which, WORLD, &message, MPI_STATUS_IGNORE);
        MPI_Mrecv(&value, 1, MPI_INT, &message, MPI_STATUS_IGNORE);
        break;
    case WAIT:
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        break;
    case WAITANY:
        MPI_Waitany(1, &request, &index, MPI_STATUS_IGNORE);
        break;
    case WAITALL:
        MPI_Waitall(1, &request, MPI_STATUSES_IGNORE);
        break;
    case WAITSOME:
        MPI_Waitsome(1, &request, &count, &index, MPI_STATUSES_IGNORE);
        break;
    case SSEND:
        MPI_Ssend(&value, 1, MPI_INT, 0, which, WORLD);
        break;
    case BARRIER:
        MPI_Barrier(WORLD);
        break;
    default:
        MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_MAX, WORLD);
    }
}

static void release_from(call which)
{
    if (which < SSEND) {
        send_int(1, which);
    } else if (which == SSEND) {
        receive_int(1, which);
    } else {
        block_in(which);
    }
}

static void note_signal(int number)
{
    board->step++;
}

/* Rank 1 waits for room in its ring, and uses little of its core meanwhile. It handles a signal, which ends no wait. */
static void wait_long(void)
{
    enum { COUNT = 256, SIZE = 16 << 10 };
    static char buffer[SIZE];
    if (rank == 0) {
        board->is_released = true;
        AWAIT(board->step == CALLS, "the other rank has not begun to send");
        await_sleep(1);
        kill(board->pid, SIGUSR1);
        AWAIT(board->step == CALLS + 1, "a sleeping rank handles no signal");
        const long start = now(CLOCK_MONOTONIC), used = now(board->clock);
        usleep(500000);
        const long percent = 100 * (now(board->clock) - used) / (now(CLOCK_MONOTONIC) - start);
        require(percent < 25, "a waiting rank has used this percentage of a core", percent);
        for (int i = 0; i < COUNT; i++) {
            MPI_Recv(buffer, SIZE, MPI_BYTE, 1, CALLS, WORLD, MPI_STATUS_IGNORE);
        }
        return;
    }
    signal(SIGUSR1, note_signal);
    board->pid = getpid();
    require(clock_getcpuclockid(getpid(), &board->clock) == 0, "the process has no clock", 0);
    AWAIT(board->is_released, "the other rank has not left MPI");
    MPI_Request requests[COUNT];
    for (int i = 0; i < COUNT; i++) {
        MPI_Isend(buffer, SIZE, MPI_BYTE, 0, CALLS, WORLD, &requests[i]);
    }
    board->step = CALLS;
    MPI_Waitall(COUNT, requests, MPI_STATUSES_IGNORE);
}

/* Rank 1 falls asleep in each blocking call. */
static void each_call(char **args)
{
    watch(args[0]);
    /* Whatever a first collective sets up may wait in its own way. */
    block_in(BARRIER);
    block_in(ALLREDUCE);
    for (call which = RECV; which < CALLS; which++) {
        if (rank == 1) {
            board->step = which;
            block_in(which);
        } else {
            AWAIT(board->step == (int) which, "the other rank has not come back");
            await_sleep(1);
            release_from(which);
        }
    }
    wait_long();
}

/* Sleeping is turned off for rank 0 alone, which must still wake rank 1. */
static void one_sleepless(char **args)
{
    watch(args[0]);
    needs_wake_up = true;
    for (int i = 0; i < 2 * MAX_TIMEOUTS; i++) {
        if (rank == 0) {
            usleep(20000);
            send_int(1, i);
        } else {
            receive_int(0, i);
        }
    }
    needs_wake_up = false;
    if (rank == 1) {
        usleep(50000);
    }
    MPI_Barrier(WORLD);
    require(board->sleeps[0] == 0, "a rank has slept against its setting", board->sleeps[0]);
}

enum { LONG_ASLEEP = 1, FIRST_SENT, ASLEEP_AGAIN };

/* The first message comes during a long sleep. The next sleep must fit a wait that has begun with that message. */
static void check_length(long nanoseconds)
{
    static long first_sent;
    if (board->step == 0 && nanoseconds >= 2 * MILLISECOND) {
        board->step = LONG_ASLEEP;
        AWAIT(board->step == FIRST_SENT, "the other rank does not send");
        first_sent = now(CLOCK_MONOTONIC);
    } else if (board->step == FIRST_SENT) {
        const long allowed = MILLISECOND / 10 + (now(CLOCK_MONOTONIC) - first_sent) / 8;
        require(nanoseconds <= allowed, "another BTL's message has not shortened the sleep", nanoseconds);
        board->step = ASLEEP_AGAIN;
    }
}

/* Another BTL carries the two ranks' messages. */
static void other_btl(char **args)
{
    watch(args[0]);
    if (rank == 0) {
        AWAIT(board->step == LONG_ASLEEP, "a blocked rank does not sleep");
        send_int(1, 0);
        board->step = FIRST_SENT;
        AWAIT(board->step == ASLEEP_AGAIN, "a blocked rank does not sleep again");
        send_int(1, 1);
        return;
    }
    before_sleep = check_length;
    receive_int(0, 1);
    before_sleep = NULL;
    receive_int(0, 0);
}

static void *receive_from_self(void *unused)
{
    is_watched = true;
    needs_wake_up = true;
    for (int i = 0; i < 2 * MAX_TIMEOUTS; i++) {
        receive_int(rank, i);
        board->step++;
    }
    return NULL;
}

/* One thread's send completes the receive in which another sleeps. */
static void threads(char **args)
{
    watch(args[0]);
    if (rank == 1) {
        return;
    }
    pthread_t receiver;
    long sleeps = board->sleeps[rank];
    require(pthread_create(&receiver, NULL, receive_from_self, NULL) == 0, "cannot start a thread", 0);
    for (int i = 0; i < 2 * MAX_TIMEOUTS; i++) {
        AWAIT(board->sleeps[rank] > sleeps, "a blocked thread does not sleep");
        MPI_Request request;
        MPI_Isend(&i, 1, MPI_INT, rank, i, WORLD, &request);
        AWAIT(board->step > i, "the other thread has not come back");
        sleeps = board->sleeps[rank];
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    pthread_join(receiver, NULL);
}

int main(int argc, char **argv)
{
    static const scenario scenarios[] = {{"one-core", one_core},   {"each-call", each_call}, {"one-sleepless", one_sleepless},
                                         {"other-btl", other_btl}, {"threads", threads},     {NULL, NULL}};
    const bool has_threads = argc > 1 && strcmp(argv[1], "threads") == 0;
    return run_scenario(argc, argv, scenarios, has_threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE);
}
