/* The C side of a link's FastPath: see fastpath.go. Between entering a gate and leaving
 * it, the ring behind it stays mapped. Do not wait for anything in between. */
#ifndef XENSOCK_FASTPATH_H
#define XENSOCK_FASTPATH_H

#include <stdbool.h>

#include "../../../ringbuf/ring.h"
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
    XS_FAST_OK,
    XS_FAST_WAIT,   /* try again later */
    XS_FAST_CALL_GO /* leave it to the link's TrySend or TryRecv, or to guard.h if the ring is guarded */
} xs_fast_result;

/* What to do about a message that the ring has not taken. */
static inline xs_fast_result xs_fast_refusal(struct xs_fast_path *fast, xs_ring_result result)
{
    bool only_full = result == XS_RING_WAIT && !__atomic_load_n(&fast->may_grow, __ATOMIC_RELAXED);
    return only_full ? XS_FAST_WAIT : XS_FAST_CALL_GO;
}

/* After XS_FAST_OK, fill in a whole message and call xs_fast_commit. */
static inline xs_fast_result xs_fast_reserve(struct xs_fast_path *fast, size_t size, void **room)
{
    if (__builtin_expect(!xs_gate_enter(&fast->out), 0)) {
        return XS_FAST_CALL_GO;
    }
    xs_ring_result result = xs_writer_reserve(&fast->writer, size, room);
    if (__builtin_expect(result == XS_RING_OK, 1)) {
        return XS_FAST_OK;
    }
    xs_gate_leave(&fast->out);
    return xs_fast_refusal(fast, result);
}

/* Returns whether the peer must be woken. */
static inline bool xs_fast_commit(struct xs_fast_path *fast, uint8_t tag, size_t size)
{
    xs_writer_commit(&fast->writer, tag, 0, size);
    const bool must_wake = xs_bell_is_wanted(&fast->writer.bell);
    xs_gate_leave(&fast->out);
    return must_wake;
}

/* After XS_FAST_OK, use the whole message and call xs_fast_advance. */
static inline xs_fast_result xs_fast_peek(struct xs_fast_path *fast, xs_record *record)
{
    if (__builtin_expect(!xs_gate_enter(&fast->in), 0)) {
        return __atomic_load_n(&fast->inbox_pending, __ATOMIC_RELAXED) ? XS_FAST_CALL_GO : XS_FAST_WAIT;
    }
    xs_ring_result result = xs_reader_peek(&fast->reader, record);
    if (result == XS_RING_OK && __builtin_expect(record->flags == 0, 1)) {
        return XS_FAST_OK;
    }
    xs_gate_leave(&fast->in);
    return result == XS_RING_WAIT ? XS_FAST_WAIT : XS_FAST_CALL_GO;
}

/* Returns whether the peer must be woken. */
static inline bool xs_fast_advance(struct xs_fast_path *fast, const xs_record *record)
{
    xs_reader_advance(&fast->reader, record);
    const bool must_wake = xs_bell_is_wanted(&fast->reader.bell);
    xs_gate_leave(&fast->in);
    return must_wake;
}

#endif
