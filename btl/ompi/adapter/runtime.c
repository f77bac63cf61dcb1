/* Keeps the Go runtime out of the way of a program that does not know of it. */
#include "xensock.h"

#include <sys/mman.h>
#include <sys/resource.h>

/* Go would start when the library is loaded. The Makefile moves its constructor
 * to this section instead, so that it starts on our terms or not at all. */
typedef void constructor(int argc, char **argv, char **envp);
extern constructor *const __start_xs_go_constructors[], *const __stop_xs_go_constructors[];

static int program_argc;
static char **program_argv, **program_envp;

__attribute__((constructor)) static void keep_arguments(int argc, char **argv, char **envp)
{
    program_argc = argc;
    program_argv = argv;
    program_envp = envp;
}

static sigset_t asynchronous;

sigset_t xs_block_signals(void)
{
    sigset_t before;
    pthread_sigmask(SIG_BLOCK, &asynchronous, &before);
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
    sigset_t mask = xs_block_signals();
    for (constructor *const *start = __start_xs_go_constructors; start < __stop_xs_go_constructors; start++) {
        (*start)(program_argc, program_argv, program_envp);
    }
    xs_go_started();
    /* Under Go's handlers, the program's own crashes would be blamed on xensock.
     * Go keeps only SIGURG, with which it preempts its goroutines. */
    for (int number = 1; number < NSIG; number++) {
        if (number != SIGURG) {
            sigaction(number, &actions[number], NULL);
        }
    }
    setrlimit(RLIMIT_NOFILE, &descriptors);
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    return started = true;
}
