/* Closes xensock's descriptors in a forked child; internal/sys/forkmark says why. The child never gets the mappings. */
#include "runtime.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

static int mark;

static void close_if_marked(int fd)
{
    if (fcntl(fd, F_GETSIG) == mark) {
        close(fd);
    }
}

/* This avoids opendir, which allocates, since fork may have been called from a signal handler. */
static void close_listed(int directory)
{
    _Alignas(struct dirent64) char entries[1024];
    for (;;) {
        long size = syscall(SYS_getdents64, directory, entries, sizeof entries);
        if (size <= 0) {
            return;
        }
        for (const char *at = entries; at < entries + size; at += ((const struct dirent64 *) at)->d_reclen) {
            const char *name = at + offsetof(struct dirent64, d_name);
            if (name[0] != '.') {
                close_if_marked(atoi(name));
            }
        }
    }
}

static void in_child(void)
{
    int before = errno;
    int directory = open("/proc/self/fd", O_RDONLY | O_DIRECTORY);
    struct rlimit limit;
    if (directory >= 0) {
        close_listed(directory);
        close(directory);
    } else if (errno == EMFILE && getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        for (int fd = 0; (rlim_t) fd < limit.rlim_cur; fd++) {
            close_if_marked(fd);
        }
    }
    errno = before;
}

void xs_close_marked_on_fork(int signal_number)
{
    mark = signal_number;
    pthread_atfork(NULL, NULL, in_child);
}
