/* The C side of a link's gates: see port.go. Between enter and leave, the ring
 * behind the gate stays mapped. Do not wait for anything in between. */
#ifndef XENSOCK_PORT_H
#define XENSOCK_PORT_H

#include <stdbool.h>

#include "../../ringbuf/ring.h"
#include "layout.h"

static inline void xs_gate_leave(struct xs_gate *g)
{
    /* Orders our use of the ring before its unmapping. */
    __atomic_store_n(&g->busy, 0, __ATOMIC_RELEASE);
}

static inline bool xs_gate_enter(struct xs_gate *g)
{
    if (!__atomic_load_n(&g->open, __ATOMIC_RELAXED)) {
        return false;
    }
    __atomic_store_n(&g->busy, 1, __ATOMIC_RELAXED);
    /* Orders the mark before the second look; the closer's membarrier does the CPU's part. */
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    if (__builtin_expect(__atomic_load_n(&g->open, __ATOMIC_ACQUIRE), 1)) {
        return true;
    }
    xs_gate_leave(g);
    return false;
}

#endif
