/* Checks that the process has what the Go runtime needs, since Go would end it if anything were missing. */
#include "runtime.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <unistd.h>

enum {
    /* Go reserves most of this for tables that cover all addresses, and touches almost none of it. */
    ADDRESS_MIB = 1408,
    DATA_MIB = 96,
    FILE_MIB = 2,
    /* For Go's poller and ours, the listeners, the back ends and a first link. */
    DESCRIPTORS = 16,
    /* Where xensock is optional, it takes no more than this part of a limit: the program may need the rest. */
    PART_OF_MEMORY = 16,
    PART_OF_COUNT = 4
};

bool xs_set_reason(xs_reason *why, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(why->text, sizeof why->text, format, arguments);
    va_end(arguments);
    return false;
}

static unsigned long long limit_of(int resource)
{
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
    getrlimit(resource, &limit);
    return limit.rlim_cur;
}

typedef struct {
    int resource, protection;
    unsigned mib;
    const char *what, *option;
} memory_need;

static bool has_memory(const memory_need *need, bool optional, xs_reason *why)
{
    const size_t size = (size_t) need->mib << 20;
    const unsigned long long limit = limit_of(need->resource);
    if (optional && limit / PART_OF_MEMORY < size) {
        return xs_set_reason(why, "it would take %u MiB of %s, of the %llu MiB that the program may have "
                             "(raise \"ulimit %s\" to %u MiB, or ask for xensock by name)",
                             need->mib, need->what, limit >> 20, need->option, need->mib * PART_OF_MEMORY);
    }
    void *trial = mmap(NULL, size, need->protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (trial != MAP_FAILED) {
        munmap(trial, size);
        return true;
    }
    if (errno == EAGAIN) {
        return xs_set_reason(why, "it needs %u MiB of %s, and the program has locked all of its memory (raise \"ulimit -l\")",
                             need->mib, need->what);
    }
    if (limit == RLIM_INFINITY) {
        return xs_set_reason(why, "it needs %u MiB of %s: %s", need->mib, need->what, strerror(errno));
    }
    return xs_set_reason(why, "it needs %u MiB of %s, and that much is not left of the limit of %llu MiB (raise \"ulimit %s\")",
                         need->mib, need->what, limit >> 20, need->option);
}

/* Returns false if the file is missing, or says "max". */
static bool read_number(const char *directory, const char *name, long long *number)
{
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", directory, name);
    FILE *file = fopen(path, "re");
    if (file == NULL) {
        return false;
    }
    bool found = fscanf(file, "%lld", number) == 1;
    fclose(file);
    return found;
}

/* Returns the least that is left in a cgroup, or in any of those above it. */
static long long threads_left_in(const char *mount, const char *cgroup)
{
    char directory[PATH_MAX + 32];
    snprintf(directory, sizeof directory, "%s%s", mount, cgroup);
    long long left = LLONG_MAX;
    while (strlen(directory) >= strlen(mount)) {
        long long most, present;
        bool has_limit = read_number(directory, "pids.max", &most) && read_number(directory, "pids.current", &present);
        if (has_limit && most - present < left) {
            left = most - present;
        }
        char *last_slash = strrchr(directory, '/');
        *last_slash = '\0';
    }
    return left;
}

/* Returns LLONG_MAX if there is no limit. */
static long long threads_left_in_cgroup(void)
{
    FILE *list = fopen("/proc/self/cgroup", "re");
    if (list == NULL) {
        return LLONG_MAX;
    }
    long long left = LLONG_MAX;
    char line[PATH_MAX], cgroup[PATH_MAX];
    /* Only one of the two versions can have the controller. */
    while (left == LLONG_MAX && fgets(line, sizeof line, list) != NULL) {
        if (sscanf(line, "%*d:pids:%[^\n]", cgroup) == 1) {
            left = threads_left_in("/sys/fs/cgroup/pids", cgroup);
        } else if (sscanf(line, "0::%[^\n]", cgroup) == 1) {
            left = threads_left_in("/sys/fs/cgroup", cgroup);
        }
    }
    fclose(list);
    return left;
}

/* "ulimit -u" counts all of the user's threads. The machine's count is used instead: it is cheap, and never less. */
static bool has_threads_to_spare(uint32_t local_ranks, xs_reason *why)
{
    struct sysinfo machine = {0};
    sysinfo(&machine);
    const unsigned long long limit = limit_of(RLIMIT_NPROC);
    const unsigned long long taken = (unsigned long long) XS_MIN_THREADS * local_ranks;
    const unsigned long long enough = machine.procs + taken * PART_OF_COUNT;
    if (limit < enough) {
        return xs_set_reason(why, "it would take %llu threads on this machine, of the %llu that the user may have "
                             "(raise \"ulimit -u\" to %llu, or ask for xensock by name)", taken, limit, enough);
    }
    const long long left = threads_left_in_cgroup();
    if (left < (long long) taken * PART_OF_COUNT) {
        return xs_set_reason(why, "it would take %llu threads on this machine, of the %lld that the job's cgroup has left "
                             "(raise its pids.max, or ask for xensock by name)", taken, left);
    }
    return true;
}

/* Where the limits leave room, Go can make further threads when it needs them. */
unsigned xs_threads_to_reserve(const xs_config *config)
{
    xs_reason unused;
    if (config->optional || has_threads_to_spare(config->local_ranks, &unused)) {
        return XS_MIN_THREADS;
    }
    /* Each link has two goroutines that may be in system calls at once. */
    const unsigned long long further_peers = config->ranks > 2 ? config->ranks - 2 : 0;
    const unsigned long long wanted = XS_MIN_THREADS + 2 * further_peers;
    return wanted < XS_MAX_THREADS ? (unsigned) wanted : XS_MAX_THREADS;
}

static bool is_denial(int error)
{
    return error == EPERM || error == EACCES || error == ENOSYS;
}

static bool refuse_call(xs_reason *why, const char *call, int error)
{
    if (error == EMFILE) {
        return xs_set_reason(why, "it needs %d file descriptors, and so many are not left of the limit of %llu (raise \"ulimit -n\")",
                             DESCRIPTORS, limit_of(RLIMIT_NOFILE));
    }
    return xs_set_reason(why, "the %s system call fails: %s%s", call, strerror(error),
                         is_denial(error) ? " (allow it in the job's seccomp filter)" : "");
}

static bool has_descriptors(bool optional, xs_reason *why)
{
    const unsigned long long limit = limit_of(RLIMIT_NOFILE);
    if (optional && limit / PART_OF_COUNT < DESCRIPTORS) {
        return xs_set_reason(why, "it would take %d file descriptors, of the %llu that the program may have "
                             "(raise \"ulimit -n\" to %d, or ask for xensock by name)",
                             DESCRIPTORS, limit, DESCRIPTORS * PART_OF_COUNT);
    }
    int trials[DESCRIPTORS];
    int count = 0;
    bool enough = true;
    while (enough && count < DESCRIPTORS) {
        /* Go's poller needs one of each kind. */
        int fd = count == 0 ? epoll_create1(EPOLL_CLOEXEC) : eventfd(0, EFD_CLOEXEC);
        if (fd < 0) {
            enough = refuse_call(why, count == 0 ? "epoll_create1" : "eventfd2", errno);
        } else {
            trials[count] = fd;
            count++;
        }
    }
    for (int i = 0; i < count; i++) {
        close(trials[i]);
    }
    return enough;
}

/* Go turns to /dev/urandom if the call does not exist, but not if it is denied. */
static bool has_random_numbers(xs_reason *why)
{
    char byte;
    if (syscall(SYS_getrandom, &byte, sizeof byte, GRND_NONBLOCK) >= 0 || errno == EAGAIN) {
        return true;
    }
    int error = errno;
    if (error == ENOSYS && access("/dev/urandom", R_OK) == 0) {
        return true;
    }
    return refuse_call(why, "getrandom", error);
}

/* These are the calls that xensock cannot do without, and that Open MPI's own BTLs can. Each
 * is tried with arguments that make it fail, or do nothing. */
static bool has_system_calls(xs_reason *why)
{
    static const struct timespec at_once;
    const struct {
        const char *name;
        long number, first, third;
    } calls[] = {
        {"accept4", SYS_accept4, -1, 0},
        {"epoll_ctl", SYS_epoll_ctl, -1, 0},
        {"epoll_pwait", SYS_epoll_pwait, -1, 0},
        {"ppoll", SYS_ppoll, 0, (long) &at_once},
        {"recvmsg", SYS_recvmsg, -1, 0},
        {"sendmsg", SYS_sendmsg, -1, 0},
        {"sigaltstack", SYS_sigaltstack, 0, 0},
    };
    for (size_t i = 0; i < sizeof calls / sizeof *calls; i++) {
        long result = syscall(calls[i].number, calls[i].first, 0L, calls[i].third, 0L, 0L, 0L);
        if (result < 0 && is_denial(errno)) {
            return refuse_call(why, calls[i].name, errno);
        }
    }
    return true;
}

/* Pages that processes of one machine share are files, and the kernel kills whoever makes one too large. */
static bool may_make_files(xs_reason *why)
{
    const unsigned long long limit = limit_of(RLIMIT_FSIZE);
    if (limit >= FILE_MIB << 20) {
        return true;
    }
    return xs_set_reason(why, "it needs files of %d MiB in memory, and the limit is %llu bytes (raise \"ulimit -f\")",
                         FILE_MIB, limit);
}

bool xs_can_run_go(const xs_config *config, xs_reason *why)
{
    static const memory_need addresses = {RLIMIT_AS, PROT_NONE, ADDRESS_MIB, "address space", "-v"};
    static const memory_need data = {RLIMIT_DATA, PROT_READ | PROT_WRITE, DATA_MIB, "data segment", "-d"};
    if (config->optional && xs_under_valgrind()) {
        return xs_set_reason(why, "the program runs under Valgrind (ask for xensock by name to use it all the same)");
    }
    if (config->optional && !has_threads_to_spare(config->local_ranks, why)) {
        return false;
    }
    /* Valgrind would report the trials' arguments. */
    if (!xs_under_valgrind() && !has_system_calls(why)) {
        return false;
    }
    return has_memory(&addresses, config->optional, why) && has_memory(&data, config->optional, why) &&
           has_descriptors(config->optional, why) && has_random_numbers(why) && may_make_files(why);
}
