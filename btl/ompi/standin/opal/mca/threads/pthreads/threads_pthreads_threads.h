/* A stand-in, like threads_pthreads_mutex.h. */
#ifndef XENSOCK_STANDIN_THREADS_H
#define XENSOCK_STANDIN_THREADS_H

#include <sched.h>

static inline void opal_thread_yield(void)
{
    sched_yield();
}

#endif
