/* Relocates shared mappings under threads that use them. Usage: relocate SCENARIO SEED [unprivileged] */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "xensock/relocate.h"

#define EXPECT(holds) ((holds) ? (void) 0 : (fprintf(stderr, "%s:%d: not so: %s (%s)\n", __FILE__, __LINE__, #holds, why.text), exit(1)))
#define COUNT(array) (sizeof(array) / sizeof *(array))

enum { SIZE = 1 << 20, ROUNDS = 20, NOBODY = 65534 };

/* The start of the mapping. Each count has a twin in private memory. */
typedef struct {
    volatile long plain;
    atomic_long atomic, short_lived;
    long received;
} counts;

static xs_reason why;
static counts *shared, *alias; /* two mappings of one file, of which the first is relocated */
static counts expected;
static atomic_bool is_over;

static void *map_file(int file)
{
    void *mapping = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    EXPECT(mapping != MAP_FAILED);
    return mapping;
}

static void map_shared(void)
{
    const int file = memfd_create("relocated", 0);
    EXPECT(ftruncate(file, SIZE) == 0);
    shared = map_file(file);
    alias = map_file(file);
    close(file);
}

static bool is_shared(void)
{
    ((volatile char *) alias)[SIZE - 1] = 1;
    return ((volatile char *) shared)[SIZE - 1] == 1;
}

static bool try_relocate(void)
{
    return xs_relocate(shared, SIZE, shared, SIZE, &why);
}

/* On a busy machine a thread may be too slow to pause. */
static void relocate(void)
{
    while (!try_relocate()) {
        EXPECT(strstr(why.text, "did not pause") != NULL);
        usleep(10000);
    }
    EXPECT(!is_shared());
}

static pthread_t start(void *(*function)(void *), void *argument)
{
    pthread_t thread;
    EXPECT(pthread_create(&thread, NULL, function, argument) == 0);
    return thread;
}

/* Copies what follows the label in a thread's or a process's status. */
static void read_status(pid_t thread, const char *label, char value[32])
{
    char path[64], line[256];
    snprintf(path, sizeof path, "/proc/%d/status", thread);
    FILE *file = fopen(path, "r");
    strcpy(value, "");
    while (file != NULL && fgets(line, sizeof line, file) != NULL) {
        if (strncmp(line, label, strlen(label)) == 0) {
            sscanf(line + strlen(label), "%31s", value);
        }
    }
    if (file != NULL) {
        fclose(file);
    }
}

static void await_state(pid_t thread, const char *wanted)
{
    char state[32] = "";
    while (strcmp(state, wanted) != 0) {
        usleep(200);
        read_status(thread, "State:", state);
    }
}

static pid_t await_tracer(pid_t thread)
{
    char tracer[32] = "";
    while (atoi(tracer) == 0) {
        read_status(thread, "TracerPid:", tracer);
    }
    return atoi(tracer);
}

static void expect_success_of(pid_t child)
{
    int status;
    EXPECT(waitpid(child, &status, 0) == child && status == 0);
}

/* The child dies with this process. */
static pid_t fork_child(void)
{
    const pid_t child = fork();
    EXPECT(child >= 0);
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    }
    return child;
}

/* ---- Threads that use the memory ---- */

static void *count_plainly(void *unused)
{
    while (!is_over) {
        EXPECT(shared->plain == expected.plain);
        shared->plain++;
        expected.plain++;
    }
    return NULL;
}

static void *count_atomically(void *unused)
{
    while (!is_over) {
        shared->atomic++;
        expected.atomic++;
    }
    return NULL;
}

static void *count_through_the_kernel(void *unused)
{
    int ends[2];
    EXPECT(pipe(ends) == 0);
    while (!is_over) {
        EXPECT(shared->received == expected.received);
        expected.received++;
        EXPECT(write(ends[1], &expected.received, sizeof(long)) == sizeof(long));
        EXPECT(read(ends[0], &shared->received, sizeof(long)) == sizeof(long));
    }
    close(ends[0]);
    close(ends[1]);
    return NULL;
}

static void *count_briefly(void *unused)
{
    for (int i = 0; i < 1000; i++) {
        shared->short_lived++;
        expected.short_lived++;
    }
    return NULL;
}

static void *start_short_lived_threads(void *unused)
{
    while (!is_over) {
        pthread_join(start(count_briefly, NULL), NULL);
    }
    return NULL;
}

static void relocate_under_threads(void)
{
    void *(*const functions[])(void *) = {
        count_plainly, count_atomically, count_atomically, count_through_the_kernel, start_short_lived_threads,
    };
    pthread_t threads[COUNT(functions)];
    map_shared();
    expected = (counts){0};
    is_over = false;
    for (size_t i = 0; i < COUNT(threads); i++) {
        threads[i] = start(functions[i], NULL);
    }
    while (shared->plain == 0 || shared->atomic == 0) {
        usleep(100);
    }
    usleep((useconds_t) (rand() % 500));
    relocate();
    is_over = true;
    for (size_t i = 0; i < COUNT(threads); i++) {
        pthread_join(threads[i], NULL);
    }
    EXPECT(memcmp(shared, &expected, sizeof expected) == 0);
    munmap(shared, SIZE);
    munmap(alias, SIZE);
}

static void threads(void)
{
    for (int round = 0; round < ROUNDS; round++) {
        relocate_under_threads();
    }
}

static void *outlive_main_thread(void *unused)
{
    await_state(getpid(), "Z");
    relocate_under_threads();
    puts("passed");
    exit(0);
}

static void main_thread_ended(void)
{
    start(outlive_main_thread, NULL);
    pthread_exit(NULL);
}

/* ---- What the program must not notice ---- */

static atomic_long signals_taken;

static void take_signal(int number)
{
    signals_taken++;
}

/* Real-time signals are queued, so each must be taken once. */
static void signals(void)
{
    atomic_long *sent = mmap(NULL, sizeof *sent, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    atomic_long *has_enough = sent + 1;
    signal(SIGRTMIN, take_signal);
    const pid_t sender = fork_child();
    if (sender == 0) {
        while (!*has_enough) {
            *sent += sigqueue(getppid(), SIGRTMIN, (union sigval){0}) == 0;
            usleep(10);
        }
        _exit(0);
    }
    threads();
    *has_enough = true;
    expect_success_of(sender);
    EXPECT(signals_taken == *sent && *sent > 0);
}

/* A process that is stopped during a pause must stay stopped after it. */
static void stops(void)
{
    const pid_t child = fork_child();
    if (child == 0) {
        threads();
        _exit(0);
    }
    for (;;) {
        int status;
        usleep((useconds_t) (rand() % 3000));
        kill(child, SIGSTOP);
        EXPECT(waitpid(child, &status, WUNTRACED) == child);
        if (!WIFSTOPPED(status)) {
            EXPECT(status == 0);
            return;
        }
        await_state(child, "T");
        kill(child, SIGCONT);
    }
}

static int sockets[2];

static void *wait_in_epoll(void *thread)
{
    const int poller = epoll_create1(0);
    struct epoll_event event = {.events = EPOLLIN};
    EXPECT(epoll_ctl(poller, EPOLL_CTL_ADD, sockets[0], &event) == 0);
    *(atomic_int *) thread = gettid();
    EXPECT(epoll_wait(poller, &event, 1, -1) == 1);
    return NULL;
}

static void *receive_with_timeout(void *thread)
{
    const struct timeval timeout = {.tv_sec = 1000};
    EXPECT(setsockopt(sockets[1], SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout) == 0);
    *(atomic_int *) thread = gettid();
    EXPECT(read(sockets[1], &shared->received, sizeof(long)) == sizeof(long));
    return NULL;
}

static void *wait_for_any_child(void *thread)
{
    int status;
    *(atomic_int *) thread = gettid();
    EXPECT(wait(&status) > 0 && WIFSIGNALED(status));
    return NULL;
}

static void blocked_calls(void)
{
    void *(*const functions[])(void *) = {wait_in_epoll, receive_with_timeout, wait_for_any_child};
    pthread_t waiters[COUNT(functions)];
    const long value = 42;
    const pid_t child = fork_child();
    if (child == 0) {
        pause();
    }
    signal(SIGCHLD, take_signal);
    map_shared();
    EXPECT(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0);
    for (size_t i = 0; i < COUNT(waiters); i++) {
        atomic_int thread = 0;
        waiters[i] = start(functions[i], &thread);
        while (thread == 0) {
            usleep(100);
        }
        await_state(thread, "S");
    }
    relocate();
    EXPECT(signals_taken == 0);
    signal(SIGCHLD, SIG_DFL);
    EXPECT(write(sockets[0], &value, sizeof value) > 0 && write(sockets[1], &value, sizeof value) > 0);
    kill(child, SIGKILL);
    for (size_t i = 0; i < COUNT(waiters); i++) {
        pthread_join(waiters[i], NULL);
    }
    EXPECT(shared->received == value);
    EXPECT(waitpid(-1, NULL, WNOHANG | __WALL) == -1 && errno == ECHILD);
}

static long anonymous_kib(void)
{
    char line[256];
    long kib = -1;
    FILE *file = fopen("/proc/self/smaps_rollup", "r");
    while (fgets(line, sizeof line, file) != NULL) {
        sscanf(line, "Anonymous: %ld", &kib);
    }
    fclose(file);
    return kib;
}

static void part(void)
{
    enum { KEPT_AT = SIZE / 8, KEPT = SIZE / 2 };
    map_shared();
    char *bytes = (char *) shared;
    memset(bytes, 1, SIZE - 1);
    memset(bytes + KEPT_AT + 1, 0, KEPT - 2);
    EXPECT(xs_can_relocate(&why));
    const long before = anonymous_kib();
    EXPECT(xs_relocate(bytes, SIZE, bytes + KEPT_AT, KEPT, &why));
    EXPECT(before > 0 && anonymous_kib() - before < (KEPT >> 10) / 2);
    for (int at = 0; at < SIZE; at++) {
        EXPECT(bytes[at] == (at == KEPT_AT || at == KEPT_AT + KEPT - 1));
    }
    EXPECT(!is_shared());
}

/* ---- Failures ---- */

static int sleep_in_child(void *unused)
{
    char byte;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    return write(sockets[1], "", 1) == 1 && read(sockets[1], &byte, 1) == 1 ? 0 : 1;
}

static void *wait_in_vfork(void *unused)
{
    static _Alignas(16) char stack[64 << 10];
    expect_success_of(clone(sleep_in_child, stack + sizeof stack, CLONE_VM | CLONE_VFORK | SIGCHLD, NULL));
    return NULL;
}

/* The thread cannot be paused until a byte is written to sockets[0]. */
static pthread_t start_stuck_thread(void)
{
    char byte;
    EXPECT(xs_can_relocate(&why));
    EXPECT(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0);
    const pthread_t thread = start(wait_in_vfork, NULL);
    EXPECT(read(sockets[0], &byte, 1) == 1);
    return thread;
}

static void expect_failure(void)
{
    map_shared();
    EXPECT(!try_relocate() && is_shared());
    puts(why.text);
}

static void stuck_thread(void)
{
    const pthread_t stuck = start_stuck_thread();
    expect_failure();
    EXPECT(write(sockets[0], "", 1) == 1);
    pthread_join(stuck, NULL);
    relocate_under_threads();
}

static void tracer_killed(void)
{
    const pthread_t stuck = start_stuck_thread();
    const pid_t killer = fork_child();
    if (killer == 0) {
        _exit(kill(await_tracer(getppid()), SIGKILL));
    }
    map_shared();
    do {
        usleep(1000);
        EXPECT(!try_relocate() && is_shared());
    } while (strstr(why.text, "was killed") == NULL);
    expect_success_of(killer);
    EXPECT(write(sockets[0], "", 1) == 1);
    pthread_join(stuck, NULL);
    relocate_under_threads();
}

/* The tracer is stopped, so that it cannot end by itself. */
static void process_killed(void)
{
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    EXPECT(xs_can_relocate(&why)); /* so that the child has no tracer for a trial */
    const pid_t child = fork_child();
    if (child == 0) {
        start_stuck_thread();
        map_shared();
        for (;;) {
            try_relocate();
        }
    }
    const pid_t tracer = await_tracer(child);
    kill(tracer, SIGSTOP);
    kill(child, SIGKILL);
    while (waitpid(-1, NULL, __WALL) > 0) {
    }
    EXPECT(kill(tracer, 0) == -1 && errno == ESRCH);
}

static void refusal(void)
{
    EXPECT(!xs_can_relocate(&why));
    expect_failure();
}

static void seccomp(void)
{
    struct sock_filter kill_on_ptrace[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ptrace, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    const struct sock_fprog filter = {COUNT(kill_on_ptrace), kill_on_ptrace};
    EXPECT(xs_can_relocate(&why));
    EXPECT(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
    refusal();
}

static void debugger(void)
{
    const pid_t child = fork_child();
    if (child == 0) {
        EXPECT(xs_can_relocate(&why) && ptrace(PTRACE_TRACEME, 0, NULL, NULL) == 0);
        refusal();
        exit(0);
    }
    expect_success_of(child);
}

static void not_dumpable(void)
{
    prctl(PR_SET_DUMPABLE, 0);
    refusal();
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } scenarios[] = {
        {"threads", threads}, {"main_thread_ended", main_thread_ended}, {"signals", signals}, {"stops", stops},
        {"blocked_calls", blocked_calls}, {"part", part}, {"stuck_thread", stuck_thread}, {"tracer_killed", tracer_killed},
        {"process_killed", process_killed}, {"refusal", refusal}, {"seccomp", seccomp}, {"debugger", debugger},
        {"not_dumpable", not_dumpable},
    };
    srand((unsigned) strtoull(argv[2], NULL, 10));
    alarm(100);
    if (argc > 3 && getuid() == 0) {
        EXPECT(setgid(NOBODY) == 0 && setuid(NOBODY) == 0 && prctl(PR_SET_DUMPABLE, 1) == 0);
    }
    for (size_t i = 0; i < COUNT(scenarios); i++) {
        if (strcmp(argv[1], scenarios[i].name) == 0) {
            scenarios[i].run();
            puts("passed");
        }
    }
    return 0;
}
