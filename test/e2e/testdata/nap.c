/* Preloaded into the ranks of a crowded job in guests, so that those that wait
 * leave the machine's cores to those that work. */
#include <sched.h>
#include <time.h>
#include <unistd.h>

/* A yield gives up the guest's CPU, but only a sleep gives up the host's. */
int sched_yield(void)
{
    return nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
}

/* MPI_Init and MPI_Finalize look every 100 us, which is all that an emulated CPU can do. */
int usleep(useconds_t us)
{
    us = us < 20000 ? 20000 : us;
    return nanosleep(&(struct timespec){us / 1000000, us % 1000000 * 1000L}, NULL);
}
