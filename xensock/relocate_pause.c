/* Decides whether the tracer can work, starts it, and explains its failures. */
#include "relocate_pause.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "relocate_tracer.h"
#include "runtime.h"

/* After a thread has failed to stop, the others get this long to work before they are stopped again. */
enum { REST_S = 3 * XS_TRACER_PATIENCE_S };

static struct {
    pthread_mutex_t lock; /* guards the rest, and allows one tracer at a time */
    bool was_tried;       /* a trial has succeeded, or has been refused */
    bool is_allowed;
    time_t rest_ends;
    xs_reason failure; /* of that trial, or the one that began the rest */
    _Alignas(16) char stack[64 << 10];
} pauses = {.lock = PTHREAD_MUTEX_INITIALIZER};

static time_t now_s(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec;
}

/* Returns the number that follows the label near the start of a file, or 0. */
static long read_number(const char *path, const char *label)
{
    char text[512] = "";
    const int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) {
        return 0;
    }
    const ssize_t size = read(file, text, sizeof text - 1);
    close(file);
    const char *found = size > 0 ? strstr(text, label) : NULL;
    return found == NULL ? 0 : atol(found + strlen(label));
}

static long yama_scope(void)
{
    return read_number("/proc/sys/kernel/yama/ptrace_scope", "");
}

/* These can change while the process runs. A seccomp filter is not put to the test, because it may answer by killing. */
static bool has_no_obstacle(xs_reason *why)
{
    if (xs_under_valgrind()) {
        return xs_set_reason(why, "the program runs under Valgrind, where its threads cannot be paused (run it without)");
    }
    if (prctl(PR_GET_SECCOMP) > 0) {
        return xs_set_reason(why, "the program has a seccomp filter, which may forbid pausing its threads with ptrace "
                             "(run it without the filter)");
    }
    const long debugger = read_number("/proc/self/status", "\nTracerPid:");
    if (debugger != 0) {
        return xs_set_reason(why, "process %ld is tracing the program, so its threads cannot be paused (detach that debugger)", debugger);
    }
    return true;
}

static bool explain_refusal(const xs_tracer *tracer, xs_reason *why)
{
    const long scope = yama_scope();
    if (tracer->thread != tracer->caller) {
        return xs_set_reason(why, "thread %d cannot be paused with ptrace: %s (detach any debugger from it)", tracer->thread,
                             strerror(tracer->error));
    }
    if (scope >= 2) {
        return xs_set_reason(why, "the sysctl kernel.yama.ptrace_scope is %ld, so the program's threads cannot be paused "
                             "(set it to 1)", scope);
    }
    if (prctl(PR_GET_DUMPABLE) != 1) {
        return xs_set_reason(why, "the program is not dumpable, so its threads cannot be paused "
                             "(run it without setuid, file capabilities or PR_SET_DUMPABLE)");
    }
    return xs_set_reason(why, "the program's threads cannot be paused with ptrace: %s "
                         "(let it trace itself in the SELinux or AppArmor policy)", strerror(tracer->error));
}

static bool explain(const xs_tracer *tracer, xs_reason *why)
{
    switch (tracer->outcome) {
    case XS_TRACER_DONE:
        return true;
    case XS_TRACER_REFUSED:
        return explain_refusal(tracer, why);
    case XS_TRACER_TIMED_OUT:
        return xs_set_reason(why, "thread %d did not pause within %d s (see in /proc/%d/wchan what it waits for)", tracer->thread,
                             XS_TRACER_PATIENCE_S, tracer->thread);
    default:
        return xs_set_reason(why, "the child process that pauses the program's threads was killed (try again)");
    }
}

/* The tracer sends no signal when it ends, so the program's SIGCHLD handler and its calls of wait do not see it. */
static bool run_tracer(xs_tracer *tracer, xs_reason *why)
{
    const int flags = CLONE_VM | CLONE_VFORK | CLONE_FS | CLONE_FILES | CLONE_UNTRACED;
    const uint64_t all_signals = UINT64_MAX; /* pthread_sigmask would leave out the C library's own */
    uint64_t mask;
    tracer->outcome = XS_TRACER_KILLED;
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &all_signals, &mask, sizeof mask);
    const pid_t child = clone(xs_tracer_main, pauses.stack + sizeof pauses.stack, flags, tracer);
    const int error = errno;
    if (child > 0) {
        syscall(SYS_wait4, child, NULL, __WALL, NULL);
    }
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &mask, NULL, sizeof mask);
    if (child < 0) {
        return xs_set_reason(why, "it cannot start a process to pause the program's threads: %s (" XS_RAISE_THREAD_LIMIT ")",
                             strerror(error));
    }
    return true;
}

/* Yama's scope 1 lets a child trace its parent only by consent. Giving that replaces any consent that the program
 * has given, which cannot be read. So it is given only after a refusal. */
static bool run_tracer_with_consent(xs_tracer *tracer, xs_reason *why)
{
    bool has_run = run_tracer(tracer, why);
    if (tracer->outcome == XS_TRACER_REFUSED && tracer->thread == tracer->caller && yama_scope() == 1) {
        prctl(PR_SET_PTRACER, (unsigned long) tracer->process, 0L, 0L, 0L);
        has_run = run_tracer(tracer, why);
        prctl(PR_SET_PTRACER, 0L, 0L, 0L, 0L);
    }
    return has_run;
}

/* Needs the lock. It also checks that /proc numbers threads as this process does. */
static bool trace_process(xs_tracer *tracer, xs_reason *why)
{
    tracer->process = getpid();
    tracer->caller = (pid_t) syscall(SYS_gettid);
    char path[64];
    snprintf(path, sizeof path, "/proc/self/task/%d/..", tracer->caller);
    tracer->threads = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (tracer->threads < 0) {
        return xs_set_reason(why, "it cannot list the program's threads in /proc/self/task: %s (%s)", strerror(errno),
                             errno == EMFILE ? "raise \"ulimit -n\"" : "mount /proc in the job's PID namespace");
    }
    const bool has_run = run_tracer_with_consent(tracer, why);
    close(tracer->threads);
    return has_run && explain(tracer, why);
}

/* Needs the lock. */
static bool is_ready(xs_reason *why)
{
    if (!has_no_obstacle(why)) {
        return false;
    }
    if (!pauses.was_tried) {
        xs_tracer trial = {0};
        pauses.is_allowed = trace_process(&trial, &pauses.failure);
        pauses.was_tried = pauses.is_allowed || trial.outcome == XS_TRACER_REFUSED;
    }
    if (!pauses.is_allowed || now_s() < pauses.rest_ends) {
        *why = pauses.failure;
        return false;
    }
    return true;
}

bool xs_can_pause(xs_reason *why)
{
    pthread_mutex_lock(&pauses.lock);
    const bool can_pause = is_ready(why);
    pthread_mutex_unlock(&pauses.lock);
    return can_pause;
}

bool xs_run_paused(void (*function)(void *), void *argument, xs_reason *why)
{
    xs_tracer tracer = {.function = function, .argument = argument};
    pthread_mutex_lock(&pauses.lock);
    const bool has_run = is_ready(why) && trace_process(&tracer, why);
    if (tracer.outcome == XS_TRACER_TIMED_OUT) {
        pauses.failure = *why;
        pauses.rest_ends = now_s() + REST_S;
    }
    pthread_mutex_unlock(&pauses.lock);
    return has_run;
}
