/* Keeps the Go runtime out of the way of a program that does not know of it. */
#include "process.h"

#include <sys/mman.h>
#include <sys/resource.h>

/* Go would start when the library is loaded. The Makefile moves its constructor
 * to this section instead, so that it starts on our terms or not at all. */
typedef void constructor(int argc, char **argv, char **envp);
extern constructor *const __start_xs_go_constructors[], *const __stop_xs_go_constructors[];

/* Go reads its arguments, its environment and the auxiliary vector from one
 * list, and finds the last in /proc if it is empty. The program's own environment
 * is not meant for it.
 *
 * Go preempts with SIGURG, which would take that signal from the program and
 * interrupt its system calls. The rank's thread keeps a P between its calls, so
 * with only one, as on a pinned rank, links would wait for the runtime to take it
 * back; more than two would only add threads. */
static char *go_arguments[] = {
    "xensock", NULL, "GODEBUG=asyncpreemptoff=1,containermaxprocs=0,updatemaxprocs=0", "GOMAXPROCS=2", NULL, NULL, NULL,
};

static sigset_t asynchronous;

/* Go's table of signals, which the Makefile makes visible. */
extern struct {
    int32_t flags;
    const char *name;
    size_t name_length;
} go_signals[] __asm__("runtime.sigtable");

/* Go unblocks a few signals on every thread that runs it, and has no setting
 * against that. Their handlers would run on a goroutine's stack, and sigwait
 * would miss them. */
static void keep_blocked(void)
{
    enum { GO_NOTIFIES = 1 << 0, GO_UNBLOCKS = 1 << 7 };
    if (go_signals[SIGPROF].flags != (GO_NOTIFIES | GO_UNBLOCKS)) {
        return; /* a later Go, whose table we do not know */
    }
    for (int number = 1; number < NSIG; number++) {
        if (sigismember(&asynchronous, number) == 1) {
            go_signals[number].flags &= ~GO_UNBLOCKS;
        }
    }
}

/* A thread's first call gives it a small signal stack of Go's, on which handlers
 * with SA_ONSTACK would then run. */
static void introduce_thread(void)
{
    stack_t stack;
    sigaltstack(NULL, &stack);
    xs_go_started();
    if (stack.ss_flags & SS_DISABLE) {
        sigaltstack(&stack, NULL);
    }
}

sigset_t xs_block_signals(void)
{
    static __thread bool introduced;
    sigset_t before;
    pthread_sigmask(SIG_BLOCK, &asynchronous, &before);
    if (OPAL_UNLIKELY(!introduced)) {
        introduced = true;
        introduce_thread();
    }
    return before;
}

/* Go reserves about 1.6 GiB of addresses, and aborts if it cannot. */
static bool has_address_space(void)
{
    const size_t needed = (size_t) 2 << 30;
    void *trial = mmap(NULL, needed, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return trial != MAP_FAILED && munmap(trial, needed) == 0;
}

bool xs_start_go(void)
{
    static bool started;
    if (started) {
        return true;
    }
    if (!has_address_space()) {
        if (xs_asked_for()) {
            fputs("xensock: not loaded: it needs 2 GiB of free address space, though hardly any memory; "
                  "raise \"ulimit -v\"\n", stderr);
        }
        return false;
    }
    sigfillset(&asynchronous);
    const int synchronous[] = {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
    for (size_t i = 0; i < sizeof synchronous / sizeof *synchronous; i++) {
        sigdelset(&asynchronous, synchronous[i]);
    }
    struct sigaction actions[NSIG] = {0};
    struct rlimit descriptors;
    for (int number = 1; number < NSIG; number++) {
        sigaction(number, NULL, &actions[number]);
    }
    getrlimit(RLIMIT_NOFILE, &descriptors);

    /* Go's threads inherit this mask, so the program's signals never reach them. */
    keep_blocked();
    sigset_t mask;
    pthread_sigmask(SIG_BLOCK, &asynchronous, &mask);
    for (constructor *const *start = __start_xs_go_constructors; start < __stop_xs_go_constructors; start++) {
        (*start)(1, go_arguments, go_arguments + 2);
    }
    xs_watch_forks(GO(xs_go_fork_mark())); /* which waits until Go is up */
    /* Under Go's handlers, the program's own crashes would be blamed on xensock. */
    for (int number = 1; number < NSIG; number++) {
        sigaction(number, &actions[number], NULL);
    }
    setrlimit(RLIMIT_NOFILE, &descriptors);
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    return started = true;
}
