/* The C side of a link's Port: see port.go. Between entering a gate and leaving
 * it, the ring behind it stays mapped. Do not wait for anything in between. */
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

typedef enum {
    XS_PORT_OK,
    XS_PORT_WAIT,   /* try again later */
    XS_PORT_CALL_GO /* a case for TrySend or TryRecv */
} xs_port_result;

/* After XS_PORT_OK, fill in a whole message and call xs_port_commit. */
static inline xs_port_result xs_port_reserve(struct xs_port *port, size_t size, void **room)
{
    if (__builtin_expect(!xs_gate_enter(&port->out), 0)) {
        return XS_PORT_CALL_GO;
    }
    xs_ring_result result = xs_writer_reserve(&port->writer, size, room);
    if (__builtin_expect(result == XS_RING_OK, 1)) {
        return XS_PORT_OK;
    }
    xs_gate_leave(&port->out);
    return result == XS_RING_WAIT && !__atomic_load_n(&port->may_grow, __ATOMIC_RELAXED) ? XS_PORT_WAIT
                                                                                          : XS_PORT_CALL_GO;
}

static inline void xs_port_commit(struct xs_port *port, uint8_t tag, size_t size)
{
    xs_writer_commit(&port->writer, tag, 0, size);
    xs_gate_leave(&port->out);
}

/* After XS_PORT_OK, use the whole message and call xs_port_advance. */
static inline xs_port_result xs_port_peek(struct xs_port *port, xs_record *record)
{
    if (__builtin_expect(!xs_gate_enter(&port->in), 0)) {
        return __atomic_load_n(&port->mail, __ATOMIC_RELAXED) ? XS_PORT_CALL_GO : XS_PORT_WAIT;
    }
    xs_ring_result result = xs_reader_peek(&port->reader, record);
    if (result == XS_RING_OK && __builtin_expect(record->flags == 0, 1)) {
        return XS_PORT_OK;
    }
    xs_gate_leave(&port->in);
    return result == XS_RING_WAIT ? XS_PORT_WAIT : XS_PORT_CALL_GO;
}

static inline void xs_port_advance(struct xs_port *port, const xs_record *record)
{
    xs_reader_advance(&port->reader, record);
    xs_gate_leave(&port->in);
}

#endif
