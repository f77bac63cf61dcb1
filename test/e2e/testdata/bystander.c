/* bystander SCENARIO [ARGUMENT...]: a program that never asked for xensock. Before MPI_Init,
 * ONLY_THREADS=N limits it to so many threads, and DENY=N denies it the system call with that number. */
#include <errno.h>
#include <glob.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <linux/securebits.h>
#include <pthread.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "check.h"

/* Every thread of the process gets a copy, within its stack. */
__thread char thread_variables[1 << 20];

static void must(int holds, const char *what)
{
    if (!holds) {
        perror(what);
        exit(1);
    }
}

/* Root is exempt from the limit, so it takes a real user ID that nobody else has. Any
 * other user must be in a user namespace of its own, for the count to be of this process alone. */
static void limit_threads(rlim_t threads)
{
    if (getuid() == 0) {
        struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
        struct __user_cap_data_struct capabilities[2];
        must(prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP) == 0, "securebits");
        must(setreuid(40000 + getpid() % 20000, 0) == 0, "setreuid");
        must(syscall(SYS_capget, &header, capabilities) == 0, "capget");
        capabilities[0].effective &= ~(1u << CAP_SYS_ADMIN | 1u << CAP_SYS_RESOURCE);
        must(syscall(SYS_capset, &header, capabilities) == 0, "capset");
    }
    must(setrlimit(RLIMIT_NPROC, &(struct rlimit){threads, threads}) == 0, "setrlimit");
}

static void deny(unsigned call)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    must(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0, "no_new_privs");
    must(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){sizeof filter / sizeof *filter, filter}) == 0, "seccomp");
}

static void *wait_for_exit(void *unused)
{
    pause();
    return NULL;
}

/* takes MIB THREADS: uses that much memory, and starts so many threads, while it talks to all others. */
static void takes(char **args)
{
    blank((size_t) atoi(args[0]) << 20);
    for (int i = 0; i < atoi(args[1]); i++) {
        pthread_t thread;
        require(pthread_create(&thread, NULL, wait_for_exit, NULL) == 0, "cannot start this thread", i);
    }
    for (int step = 1; step < ranks; step++) {
        swap((rank + step) % ranks, (rank + ranks - step) % ranks, 100000, 0);
    }
}

static size_t count(const char *pattern)
{
    glob_t found;
    require(glob(pattern, GLOB_NOSORT, NULL, &found) == 0, pattern, 0);
    return found.gl_pathc;
}

/* holdings: prints its threads and descriptors, and the KiB that it has touched of xensock's files. */
static void holdings(char **args)
{
    printf("threads=%zu descriptors=%zu\n", count("/proc/self/task/*"), count("/proc/self/fd/*"));
    FILE *maps = fopen("/proc/self/smaps", "r");
    char line[4096];
    long total = 0, resident;
    int is_xensocks = 0;
    while (fgets(line, sizeof line, maps) != NULL) {
        if (line[strcspn(line, " -")] == '-') {
            is_xensocks = strstr(line, "xensock.so") != NULL || strstr(line, "libxensock") != NULL;
        } else if (is_xensocks && sscanf(line, "Rss: %ld", &resident) == 1) {
            total += resident;
        }
    }
    printf("resident=%ld\n", total);
    fflush(stdout);
}

/* window: the ranks of each machine make a window among themselves, as Open MPI sees fit. */
static void window(char **args)
{
    MPI_Comm machine;
    MPI_Win win;
    int *memory, size, own;
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
    MPI_Comm_size(machine, &size);
    MPI_Comm_rank(machine, &own);
    if (size > 1) {
        MPI_Win_allocate(sizeof *memory, sizeof *memory, MPI_INFO_NULL, machine, &memory, &win);
        MPI_Win_fence(0, win);
        MPI_Put(&own, 1, MPI_INT, (own + 1) % size, 0, 1, MPI_INT, win);
        MPI_Win_fence(0, win);
        require(*memory == (own + size - 1) % size, "what was put", *memory);
        MPI_Win_free(&win);
    }
}

/* sloppy: sends bytes that were never set, through several laps of a ring, and then makes one real mistake. */
static void sloppy(char **args)
{
    for (int i = 0; i < 200; i++) {
        const int size = 1 + i * 37 % 900;
        char *out = malloc(size), *in = malloc(size);
        MPI_Sendrecv(out, size, MPI_BYTE, 1 - rank, 0, in, size, MPI_BYTE, 1 - rank, 0, WORLD, MPI_STATUS_IGNORE);
        free(out);
        free(in);
    }
    swap(1 - rank, 1 - rank, 1000000, 0);
    volatile char *beyond = (char *) blank(rank) + rank + 1;
    (void) *beyond;
}

/* environment: prints the PML that a program started from here would be told to use. */
static void environment(char **args)
{
    takes((char *[]){"0", "0"});
    printf("OMPI_MCA_pml=[%s]\n", getenv("OMPI_MCA_pml") != NULL ? getenv("OMPI_MCA_pml") : "");
    fflush(stdout);
}

int main(int argc, char **argv)
{
    static const scenario scenarios[] = {
        {"takes", takes}, {"holdings", holdings}, {"window", window}, {"sloppy", sloppy}, {"environment", environment}, {NULL, NULL},
    };
    if (getenv("ONLY_THREADS") != NULL) {
        limit_threads(atoi(getenv("ONLY_THREADS")));
    }
    if (getenv("DENY") != NULL) {
        deny(atoi(getenv("DENY")));
    }
    return run_scenario(argc, argv, scenarios, MPI_THREAD_SINGLE);
}
