/* habits: what a program may do beside MPI. It has signal handlers, children
 * and threads, and talks between all that. */
#define _GNU_SOURCE
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>

#include "check.h"

static const int numbers[] = {SIGURG, SIGPROF, SIGPIPE, SIGCHLD, SIGUSR1, SIGINT};
enum { NUMBERS = sizeof numbers / sizeof *numbers, PAGE = 1 << 16 };

static sigset_t handled;
static volatile sig_atomic_t early[NSIG], late[NSIG];
static char *trap;

static void talk(void)
{
    for (int size = 1; size < 400000; size *= 70) {
        swap((rank + 1) % ranks, (rank + ranks - 1) % ranks, size, 0);
    }
}

static void handle(int number, volatile sig_atomic_t *counts)
{
    volatile char stack[256 << 10];
    for (size_t i = 0; i < sizeof stack; i += 64) {
        stack[i] = 0x55;
    }
    if (number == SIGSEGV) {
        mprotect(trap, PAGE, PROT_READ);
    }
    counts[number]++;
}

static void handle_early(int number)
{
    handle(number, early);
}

static void handle_late(int number)
{
    handle(number, late);
}

/* Without a signal stack of the program's, SA_ONSTACK means the ordinary one. */
static void install(void (*handler)(int))
{
    const struct sigaction action = {.sa_handler = handler, .sa_flags = SA_ONSTACK};
    for (int i = 0; i < NUMBERS; i++) {
        sigaction(numbers[i], &action, NULL);
    }
    sigaction(SIGSEGV, &action, NULL);
}

static void *greet(void *argument)
{
    int peer = (int) (intptr_t) argument;
    for (int i = 0; i < 12; i++) {
        swap(peer, peer, i * i * 997, 1);
    }
    return NULL;
}

/* Each thread makes the first contact with a peer of its own. */
static void threads(void)
{
    pthread_t ids[ranks];
    for (intptr_t peer = 0; peer < ranks; peer++) {
        require(pthread_create(&ids[peer], NULL, greet, (void *) peer) == 0, "pthread_create", peer);
    }
    for (int peer = 0; peer < ranks; peer++) {
        pthread_join(ids[peer], NULL);
    }
}

/* Signals that were blocked before MPI_Init wait for the program, as no thread takes them. */
static void blocked_signals(void)
{
    for (int i = 0; i < NUMBERS; i++) {
        kill(getpid(), numbers[i]);
    }
    talk();
    usleep(20000);
    for (int i = 0; i < NUMBERS; i++) {
        require(early[numbers[i]] == 0, "another thread took this blocked signal", numbers[i]);
    }
    pthread_sigmask(SIG_UNBLOCK, &handled, NULL);
}

static void expect_each_once(volatile sig_atomic_t *counts)
{
    mprotect(trap, PAGE, PROT_NONE);
    require(*(volatile char *) trap == 0 && counts[SIGSEGV] == 1, "the fault was not handled", counts[SIGSEGV]);
    for (int i = 0; i < NUMBERS; i++) {
        require(counts[numbers[i]] == 1, "this signal was not handled once", numbers[i]);
    }
}

/* Nothing but the program sends it a signal, or interrupts its system calls. */
static void later_handlers(void)
{
    install(handle_late);
    for (int i = 0; i < 10; i++) {
        talk();
        require(poll(NULL, 0, 2) == 0, "a system call was interrupted", i);
    }
    for (int i = 0; i < NUMBERS; i++) {
        raise(numbers[i]);
    }
    expect_each_once(late);
}

static void profiler(void)
{
    setitimer(ITIMER_PROF, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
    for (int more = 1; more;) {
        talk();
        more = late[SIGPROF] < 10;
        MPI_Bcast(&more, 1, MPI_INT, 0, WORLD);
    }
    setitimer(ITIMER_PROF, &(struct itimerval){0}, NULL);
}

static void expect_exit(pid_t child, int want)
{
    int status;
    require(TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child && status == W_EXITCODE(want, 0), "a child's status", want);
}

static void children(void)
{
    signal(SIGCHLD, SIG_DFL);
    require(system("exit 3") == W_EXITCODE(3, 0), "system", 0);
    talk();
    FILE *output = popen("echo x", "r");
    require(fgetc(output) == 'x' && pclose(output) == 0, "popen", 0);

    int ends[2];
    require(pipe(ends) == 0, "pipe", 0);
    pid_t stays = fork();
    if (stays == 0) {
        char status;
        exit(read(ends[0], &status, 1) == 1 ? status : 1);
    }
    pid_t leaves = fork();
    if (leaves == 0) {
        execlp("sh", "sh", "-c", "exit 4", NULL);
        _exit(1);
    }
    talk();
    require(write(ends[1], "\5", 1) == 1, "write", 0);
    expect_exit(leaves, 4);
    expect_exit(stays, 5);
    talk();
}

static void all(char **args)
{
    threads();
    blocked_signals();
    expect_each_once(early);
    later_handlers();
    profiler();
    children();
}

int main(int argc, char **argv)
{
    /* UCX, which Open MPI may load, has a small signal stack too. */
    setenv("UCX_HANDLE_ERRORS", "none", 1);
    sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL);
    trap = mmap(NULL, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int i = 0; i < NUMBERS; i++) {
        sigaddset(&handled, numbers[i]);
    }
    pthread_sigmask(SIG_BLOCK, &handled, NULL);
    install(handle_early);
    return run_scenario(argc, argv, (const scenario[]){{"all", all}, {NULL, NULL}}, MPI_THREAD_MULTIPLE);
}
