/* Clocks that all ranks of one machine share, and that work before MPI_Init. */
#include <time.h>

static inline double seconds_on(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static inline double now(void)
{
    return seconds_on(CLOCK_MONOTONIC);
}
