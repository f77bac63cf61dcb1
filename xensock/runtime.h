/* Starting Go, and calling it. */
#ifndef XENSOCK_RUNTIME_H
#define XENSOCK_RUNTIME_H

#include <signal.h>

#include "bridge/shim/table.h"
#include "valgrind.h"

#define XS_RAISE_THREAD_LIMIT "raise \"ulimit -u\", or the pids.max of the job's cgroup"

/* It is NULL until xs_start_go has succeeded. */
extern const xs_go_table *xs_go;

/* Starts the runtime, once in a process, or says why that would not be safe. */
bool xs_start_go(const xs_config *config, xs_reason *why);

/* GO makes its call between these two. The first blocks signals, and returns the mask that the second restores. */
sigset_t xs_enter_go(void);
void xs_leave_go(const sigset_t *mask);

/* Every call into Go goes through this. A signal handler of the program's would
 * otherwise run on a goroutine's stack of a few KiB, and overrun it. */
#define GO(function, ...)                                                                                             \
    ({                                                                                                                \
        __attribute__((cleanup(xs_leave_go))) const sigset_t mask_ = xs_enter_go();                                   \
        xs_go->function(__VA_ARGS__);                                                                                 \
    })

/* preflight.c */
/* Whether the process has what Go cannot do without, apart from threads. */
bool xs_can_run_go(const xs_config *config, xs_reason *why);
unsigned xs_threads_to_reserve(const xs_config *config);

/* fork.c */
/* Has a forked child close each descriptor whose F_GETSIG is that number, which is how Go marks its own. */
void xs_close_marked_on_fork(int signal_number);

#endif
