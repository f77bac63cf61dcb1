/* Linked into the tests' copy of Open MPI 5's launcher, which turns down
 * prte_if_include=lo on a machine that has any other interface. With that
 * setting, this reports the others as down. */
#include <net/if.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static int only_loopback;

__attribute__((constructor)) static void read_setting(void)
{
    const char *include = getenv("PRTE_MCA_prte_if_include");
    only_loopback = include != NULL && strcmp(include, "lo") == 0;
    if (only_loopback) {
        setenv("PMIX_MCA_pif", "posix_ipv4", 1); /* the one that asks by ioctl */
    }
}

int ioctl(int fd, unsigned long request, ...)
{
    va_list rest;
    va_start(rest, request);
    struct ifreq *argument = va_arg(rest, void *);
    va_end(rest);
    int result = (int) syscall(SYS_ioctl, fd, request, argument);
    if (only_loopback && request == SIOCGIFFLAGS && result == 0 && !(argument->ifr_flags & IFF_LOOPBACK)) {
        argument->ifr_flags &= ~IFF_UP;
    }
    return result;
}
