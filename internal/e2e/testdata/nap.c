/* Preloaded into ranks in guests. An idle rank calls sched_yield, which does not
 * give up the host's core; with more guests than cores, every message would then
 * wait for the host's scheduler. A short sleep does give it up. */
#include <sched.h>
#include <time.h>

int sched_yield(void)
{
    return nanosleep(&(struct timespec){.tv_nsec = 50000}, NULL);
}
