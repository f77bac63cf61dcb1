/* Starts Go when libxensock says so, with its settings, and exports its functions. */
#include "table.h"

/* Go would start when the file is loaded. The Makefile moves its constructor to this section instead. */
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
static char *go_arguments[] = {"xensock", NULL, "GODEBUG=asyncpreemptoff=1", "GOMAXPROCS=2", NULL, NULL, NULL};

/* Go's table of signals, which the Makefile makes visible. */
extern struct {
    int32_t flags;
    const char *name;
    size_t name_length;
} go_signals[] __asm__("runtime.sigtable");

/* Go unblocks a few signals on every thread that runs it, and has no setting
 * against that. Their handlers would run on a goroutine's stack, and sigwait
 * would miss them. */
static void keep_blocked(const sigset_t *blocked)
{
    enum { GO_NOTIFIES = 1 << 0, GO_UNBLOCKS = 1 << 7 };
    if (go_signals[SIGPROF].flags != (GO_NOTIFIES | GO_UNBLOCKS)) {
        return; /* a later Go, whose table we do not know */
    }
    for (int number = 1; number < NSIG; number++) {
        if (sigismember(blocked, number) == 1) {
            go_signals[number].flags &= ~GO_UNBLOCKS;
        }
    }
}

static void start(const sigset_t *blocked)
{
    keep_blocked(blocked);
    for (constructor *const *next = __start_xs_go_constructors; next < __stop_xs_go_constructors; next++) {
        (*next)(1, go_arguments, go_arguments + 2);
    }
}

#define XS_GO_VALUE(name) .name = xs_go_##name,

__attribute__((visibility("default"))) const xs_go_table xs_go_exports = {
    .interface = XS_GO_INTERFACE,
    .reserve_threads = xs_reserve_threads,
    .create_thread = xs_create_thread,
    .start = start,
    XS_GO_FUNCTIONS(XS_GO_VALUE)
};
