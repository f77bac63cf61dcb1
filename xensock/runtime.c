/* Keeps the Go runtime out of the way of a program that does not know of it. */
#include "runtime.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

const xs_go_table *xs_go;

/* Every signal but those of faults. It is set before Go starts. */
static sigset_t asynchronous;

/* A thread's first call into Go gives it a small signal stack, on which the program's handlers
 * with SA_ONSTACK would then run. So this makes that call, and takes the stack away again. */
static void attach_thread(void)
{
    stack_t stack;
    sigaltstack(NULL, &stack);
    xs_go->started();
    if (stack.ss_flags & SS_DISABLE) {
        sigaltstack(&stack, NULL);
    }
}

sigset_t xs_enter_go(void)
{
    static __thread bool is_attached;
    sigset_t before;
    pthread_sigmask(SIG_BLOCK, &asynchronous, &before);
    xs_silence_valgrind();
    if (!is_attached) {
        is_attached = true;
        attach_thread();
    }
    return before;
}

void xs_leave_go(const sigset_t *mask)
{
    xs_unsilence_valgrind();
    pthread_sigmask(SIG_SETMASK, mask, NULL);
}

#define REINSTALL "install xensock again, with all of its files"

enum { PATH_SIZE = PATH_MAX + sizeof "/" XS_GO_FILE };

/* Go is in a file of its own, because merely loading it costs a process a megabyte. */
static bool find_go(char path[PATH_SIZE], xs_reason *why)
{
    Dl_info own = {0};
    if (dladdr(&asynchronous, &own) == 0 || realpath(own.dli_fname, path) == NULL) {
        return xs_set_reason(why, "it cannot find its own file, beside which %s lies: %s", XS_GO_FILE, strerror(errno));
    }
    strcpy(strrchr(path, '/') + 1, XS_GO_FILE);
    struct stat status;
    if (stat(path, &status) != 0) {
        return xs_set_reason(why, "%s: %s; " REINSTALL, path, strerror(errno));
    }
    return true;
}

bool xs_is_installed(xs_reason *why)
{
    char path[PATH_SIZE];
    return find_go(path, why);
}

static const xs_go_table *load(xs_reason *why)
{
    char path[PATH_SIZE];
    if (!find_go(path, why)) {
        return NULL;
    }
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (library == NULL) {
        xs_set_reason(why, "it cannot load %s", dlerror());
        return NULL;
    }
    const xs_go_table *table = dlsym(library, "xs_go_exports");
    if (table == NULL || table->interface != XS_GO_INTERFACE) {
        xs_set_reason(why, "%s is from another release; " REINSTALL, path);
        return NULL;
    }
    return table;
}

static void find_asynchronous_signals(void)
{
    const int synchronous[] = {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
    sigfillset(&asynchronous);
    for (size_t i = 0; i < sizeof synchronous / sizeof *synchronous; i++) {
        sigdelset(&asynchronous, synchronous[i]);
    }
}

/* Starts Go, and then undoes what it has changed in the process. */
static void start(void)
{
    struct sigaction actions[NSIG] = {0};
    struct rlimit descriptors;
    for (int number = 1; number < NSIG; number++) {
        sigaction(number, NULL, &actions[number]);
    }
    getrlimit(RLIMIT_NOFILE, &descriptors);

    /* Go's threads inherit this mask, so the program's signals never reach them. */
    sigset_t mask;
    find_asynchronous_signals();
    pthread_sigmask(SIG_BLOCK, &asynchronous, &mask);
    xs_go->start(&asynchronous);
    const int fork_mark = GO(fork_mark); /* the first call waits until Go is up */
    xs_close_marked_on_fork(fork_mark);
    /* Under Go's handlers, the program's own crashes would be blamed on xensock. */
    for (int number = 1; number < NSIG; number++) {
        sigaction(number, &actions[number], NULL);
    }
    setrlimit(RLIMIT_NOFILE, &descriptors);
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
}

bool xs_start_go(const xs_config *config, xs_reason *why)
{
    if (xs_go != NULL) {
        return true;
    }
    if (!xs_can_run_go(config, why)) {
        return false;
    }
    const xs_go_table *table = load(why);
    if (table == NULL) {
        return false;
    }
    const unsigned threads = xs_threads_to_reserve(config);
    const bool is_crowded = (long) config->local_ranks > sysconf(_SC_NPROCESSORS_ONLN);
    int error = table->reserve_threads(threads, is_crowded);
    if (error != 0) {
        const char *cure = error == EAGAIN ? " (" XS_RAISE_THREAD_LIMIT ")" : "";
        return xs_set_reason(why, "it cannot start %u threads: %s%s", threads, strerror(error), cure);
    }
    xs_go = table;
    start();
    return true;
}
