/* The tracer never detaches from a thread, and never collects a thread's status. It exits, and the kernel then lets
 * each thread go on, with any signal that it was about to take, or puts it back into the stop that SIGSTOP began.
 * So the same happens if the tracer is killed.
 *
 * A stopped thread may hold any lock, so this file calls nothing of the C library but syscall. It borrows the errno
 * of the caller, which is asleep. */
#include "relocate_tracer.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* One attempt to stop the threads. */
typedef struct {
    xs_tracer *tracer;
    int64_t deadline_ns;
    unsigned long still; /* the threads that have stopped or ended, and that the kernel will go on counting */
} sweep;

/* The name is the thread's entry in /proc/self/task. A step returns false if it has set the tracer's outcome. */
typedef bool thread_step(sweep *attempt, pid_t thread, const char *name);

static int64_t now_ns(void)
{
    struct timespec now;
    syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static bool has_time_left(const sweep *attempt)
{
    if (now_ns() < attempt->deadline_ns) {
        return true;
    }
    attempt->tracer->outcome = XS_TRACER_TIMED_OUT;
    return false;
}

static long trace(long request, pid_t thread, uintptr_t address, uintptr_t data)
{
    return syscall(SYS_ptrace, request, (long) thread, address, data);
}

static bool refuse(xs_tracer *tracer, int error)
{
    tracer->outcome = XS_TRACER_REFUSED;
    tracer->error = error;
    return false;
}

static bool exists(const xs_tracer *tracer, pid_t thread)
{
    return syscall(SYS_tgkill, tracer->process, thread, 0) == 0;
}

static bool is_zombie(const xs_tracer *tracer, const char *name)
{
    char line[64]; /* "ID (NAME) STATE ...", where only NAME can hold a parenthesis */
    const long directory = syscall(SYS_openat, tracer->threads, name, O_PATH | O_CLOEXEC);
    const long file = syscall(SYS_openat, directory, "stat", O_RDONLY | O_CLOEXEC);
    const long size = syscall(SYS_read, file, line, sizeof line);
    syscall(SYS_close, file);
    syscall(SYS_close, directory);
    for (long at = size - 3; at >= 0; at--) {
        if (line[at] == ')') {
            return line[at + 2] == 'Z' || line[at + 2] == 'X';
        }
    }
    return false;
}

typedef enum { UNTRACED, RUNNING, STILL } thread_state;

static thread_state state_of(pid_t thread)
{
    siginfo_t status;
    const long result = syscall(SYS_waitid, P_PID, thread, &status, WSTOPPED | WEXITED | WNOHANG | WNOWAIT | __WALL, NULL);
    if (result != 0) {
        return UNTRACED;
    }
    return status.si_pid == 0 ? RUNNING : STILL;
}

static bool interrupt(sweep *attempt, pid_t thread, const char *name)
{
    xs_tracer *tracer = attempt->tracer;
    if (state_of(thread) != UNTRACED || !exists(tracer, thread)) {
        return true;
    }
    if (trace(PTRACE_SEIZE, thread, 0, 0) == 0) {
        trace(PTRACE_INTERRUPT, thread, 0, 0);
        return true;
    }
    const int error = errno;
    const bool has_ended = is_zombie(tracer, name) || !exists(tracer, thread);
    return has_ended || refuse(tracer, error);
}

#ifdef __x86_64__
/* These calls fail with EINTR after a stop, though no handler has run, and have then done nothing; see signal(7). */
static bool can_start_again(unsigned long long call)
{
    enum { EPOLL_PWAIT2 = 441 }; /* older headers lack it */
    static const unsigned short calls[] = {
        SYS_epoll_wait, SYS_epoll_pwait, EPOLL_PWAIT2, SYS_rt_sigtimedwait, SYS_semop,    SYS_semtimedop, SYS_io_getevents,
        SYS_accept,     SYS_accept4,     SYS_connect,  SYS_read,            SYS_readv,    SYS_recvfrom,   SYS_recvmsg,
        SYS_recvmmsg,   SYS_write,       SYS_writev,   SYS_sendto,          SYS_sendmsg,  SYS_sendmmsg,   SYS_sendfile,
    };
    for (size_t i = 0; i < sizeof calls / sizeof *calls; i++) {
        if (calls[i] == call) {
            return true;
        }
    }
    return false;
}

static void hide_interruption(pid_t thread)
{
    enum { ERESTARTNOHAND = 514 }; /* the kernel starts the call again, or makes this EINTR if it runs a handler */
    struct user_regs_struct registers;
    const bool is_stopped = trace(PTRACE_GETREGS, thread, 0, (uintptr_t) &registers) == 0;
    if (is_stopped && (long long) registers.rax == -EINTR && can_start_again(registers.orig_rax)) {
        trace(PTRACE_POKEUSER, thread, offsetof(struct user, regs.rax), (uintptr_t) -ERESTARTNOHAND);
    }
}
#else
/* Elsewhere the result has overwritten the call's first argument. */
static void hide_interruption(pid_t thread)
{
}
#endif

static void sleep_until_a_thread_stops(void)
{
    static const uint64_t child_signal = UINT64_C(1) << (SIGCHLD - 1);
    static const struct timespec at_most = {.tv_nsec = 1000000};
    syscall(SYS_rt_sigtimedwait, &child_signal, NULL, &at_most, sizeof child_signal);
}

static bool await_stop(sweep *attempt, pid_t thread, const char *name)
{
    for (;;) {
        const thread_state state = state_of(thread);
        if (state == STILL) {
            hide_interruption(thread);
            attempt->still++;
            return true;
        }
        /* A main thread that has ended stays until the others have, and waitid does not report it. */
        if (thread == attempt->tracer->process && is_zombie(attempt->tracer, name)) {
            attempt->still++;
            return true;
        }
        if (state == UNTRACED) {
            return true;
        }
        if (!has_time_left(attempt)) {
            return false;
        }
        sleep_until_a_thread_stops();
    }
}

static bool hide_failed_attempt(sweep *attempt, pid_t thread, const char *name)
{
    hide_interruption(thread);
    return true;
}

/* Returns 0 for "." and "..". */
static pid_t thread_named(const char *name)
{
    pid_t thread = 0;
    for (; *name >= '0' && *name <= '9'; name++) {
        thread = thread * 10 + (*name - '0');
    }
    return thread;
}

/* It may miss a thread while others start or end. */
static bool for_other_threads(sweep *attempt, thread_step *step)
{
    xs_tracer *tracer = attempt->tracer;
    _Alignas(struct dirent64) char entries[4096];
    syscall(SYS_lseek, tracer->threads, 0L, SEEK_SET);
    for (;;) {
        const long size = syscall(SYS_getdents64, tracer->threads, entries, sizeof entries);
        if (size <= 0) {
            return true;
        }
        for (const char *at = entries; at < entries + size; at += ((const struct dirent64 *) at)->d_reclen) {
            const char *name = at + offsetof(struct dirent64, d_name);
            const pid_t thread = thread_named(name);
            if (thread == 0 || thread == tracer->caller) {
                continue;
            }
            if (!step(attempt, thread, name)) {
                tracer->thread = thread;
                return false;
            }
        }
    }
}

/* The directory has two links, and one more for each thread. */
static bool are_all_still(const sweep *attempt)
{
    struct stat directory;
    const long result = syscall(SYS_fstat, attempt->tracer->threads, &directory);
    return result == 0 && directory.st_nlink - 2 == attempt->still + 1;
}

static bool stop_threads(xs_tracer *tracer)
{
    sweep attempt = {.tracer = tracer, .deadline_ns = now_ns() + XS_TRACER_PATIENCE_S * INT64_C(1000000000)};
    while (has_time_left(&attempt) && for_other_threads(&attempt, interrupt) && for_other_threads(&attempt, await_stop)) {
        if (are_all_still(&attempt)) {
            return true;
        }
        attempt.still = 0;
    }
    for_other_threads(&attempt, hide_failed_attempt);
    return false;
}

/* Returns false if the process has died already, or if its children are in another PID namespace. */
static bool prepare(xs_tracer *tracer)
{
    static const uint64_t default_action[4];
    syscall(SYS_prctl, PR_SET_PDEATHSIG, (long) SIGKILL, 0L, 0L, 0L);
    /* SIGSTOP for the program's process group must not stop the tracer, since SIGCONT may not go to that group. */
    syscall(SYS_setpgid, 0, 0);
    /* The program may have turned off the signal that announces a stop. */
    syscall(SYS_rt_sigaction, SIGCHLD, default_action, NULL, sizeof(uint64_t));
    return syscall(SYS_getppid) == tracer->process || refuse(tracer, ESRCH);
}

/* This also has the dynamic linker find errno before any thread is stopped. */
static bool may_trace_caller(xs_tracer *tracer)
{
    errno = 0;
    return trace(PTRACE_SEIZE, tracer->caller, 0, 0) == 0 || refuse(tracer, errno);
}

int xs_tracer_main(void *argument)
{
    xs_tracer *tracer = argument;
    tracer->thread = tracer->caller;
    if (!prepare(tracer) || !may_trace_caller(tracer)) {
        return 0;
    }
    if (tracer->function != NULL) {
        if (!stop_threads(tracer)) {
            return 0;
        }
        tracer->function(tracer->argument);
    }
    tracer->outcome = XS_TRACER_DONE;
    return 0;
}
