/* The marks by which a client says that a thread is blocked. They are inline, since each blocking call passes them. */
#ifndef XENSOCK_WAIT_H
#define XENSOCK_WAIT_H

#include "xensock.h"

/* What a thread has found out about its core. core.c explains it. Times are in nanoseconds. */
typedef struct {
    uint64_t shared_until, period;
    uint64_t usual_poll; /* the time between two looks at the clock, while the thread has the core */
    unsigned undisturbed; /* waits that have ended while it had the core */
    unsigned backoff, skips; /* waits without a trial: after the next that fails, and from now */
    uint64_t next_yield;
    uint64_t patience;                 /* how long it may go on with yields that find no taker */
    long switches;                     /* the kernel's count for the thread, at its last yield */
    unsigned idle_yields, busy_yields; /* in a row: those that found no taker, and those that did */
    unsigned debt;                     /* the weight of recent long yields */
} xs_core;

/* One thread's waiting. Only that thread uses it. */
typedef struct {
    unsigned depth; /* of xs_begin_wait */
    unsigned turns; /* calls of xs_progress_or_sleep since anything happened */
    uint32_t stirs; /* xs_waits.stirs at that time */
    bool is_drowsy; /* xs_waits.drowsy counts the thread */
    bool is_core_shared; /* when the thread last looked at the clock */
    bool may_yield; /* the core has not spoken against it since anything happened */
    bool has_slept; /* since anything happened */
    uint64_t since, woke; /* when anything last happened, and when the last sleep ended */
    xs_core core;
} xs_waiter;

extern struct xs_waits {
    xs_waiter only;  /* serves a program whose threads call one at a time */
    uint32_t drowsy; /* the threads of any other program that may go to sleep */
    uint32_t stirs;  /* counts the events in other threads that may have ended a wait */
    bool may_sleep;  /* set by xs_open */
} xs_waits;

extern __thread xs_waiter xs_thread_waiter;

/* sleep.c: makes every waiting thread look again, and counts as an event for it. */
void xs_stir_waiters(void);

static inline xs_waiter *xs_own_waiter(void)
{
    return XS_UNLIKELY(*xs_engine.gate.threaded) ? &xs_thread_waiter : &xs_waits.only;
}

/* Follows a step that may have ended another thread's wait, or given that thread work. */
static inline void xs_stir(void)
{
    if (XS_UNLIKELY(__atomic_load_n(&xs_waits.drowsy, __ATOMIC_RELAXED) != 0)) {
        xs_stir_waiters();
    }
}

/* These two are all that xs_begin_wait and xs_end_wait do for xs_waits.only. */
static inline void xs_enter_wait(xs_waiter *waiter)
{
    waiter->depth++;
    waiter->turns = 0;
}

static inline void xs_leave_wait(xs_waiter *waiter)
{
    waiter->depth--;
    waiter->turns = 0;
}

#endif
