/* The C twin of package ringbuf. It works on a Writer or Reader that Go has
 * initialised, and Go may carry on where C stopped.
 *
 * It is only the fast path. It has no fence between a move and a look at the bell, and
 * it does not say what is wrong with a corrupt ring: Go does. To these
 * functions, every record of a guarded ring is too large or corrupt: see guard.h. */
#ifndef XENSOCK_RING_H
#define XENSOCK_RING_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "layout.h"

typedef enum {
    XS_RING_OK,
    XS_RING_WAIT, /* full, or empty */
    XS_RING_TOO_LARGE,
    XS_RING_CORRUPT
} xs_ring_result;

typedef struct {
    const void *payload;
    size_t length;
    uint8_t tag, flags;
} xs_record;

static inline uint64_t xs_stamp(uint64_t pos)
{
    return (pos / XS_SLOT_SIZE & XS_STAMP_MASK) | XS_STAMP_SET;
}

static inline uint64_t xs_span(uint64_t payload)
{
    return (XS_HEADER_SIZE + payload + XS_SLOT_SIZE - 1) & ~(XS_SLOT_SIZE - 1);
}

static inline uint64_t xs_tail(const struct xs_slots *s, uint64_t pos)
{
    return s->size - (pos & (s->size - 1));
}

static inline uint64_t *xs_header(const struct xs_slots *s, uint64_t pos)
{
    return (uint64_t *) ((char *) s->base + (pos & (s->size - 1)));
}

static inline xs_ring_result xs_writer_room(struct xs_writer *w, uint64_t need)
{
    if (__builtin_expect(w->limit - w->pos >= need, 1)) {
        return XS_RING_OK;
    }
    /* Orders the reader's position before our reuse of the room. */
    uint64_t limit = __atomic_load_n(w->reader_pos, __ATOMIC_ACQUIRE) - XS_POSITION_SET + w->slots.size;
    if (limit % XS_SLOT_SIZE != 0 || limit - w->limit > w->pos + w->slots.size - w->limit) {
        return XS_RING_CORRUPT;
    }
    w->limit = limit;
    return limit - w->pos >= need ? XS_RING_OK : XS_RING_WAIT;
}

static inline void xs_writer_publish(struct xs_writer *w, uint64_t fields, uint64_t length)
{
    uint64_t pos = w->pos, next = pos + length;
    uint64_t *ahead = xs_header(&w->slots, next);
    if (__builtin_expect(__atomic_load_n(ahead, __ATOMIC_RELAXED) >> XS_STAMP_SHIFT == xs_stamp(next), 0)) {
        __atomic_store_n(ahead, 0, __ATOMIC_RELAXED);
    }
    /* Orders the payload and the cleared slot before the header. */
    __atomic_store_n(xs_header(&w->slots, pos), xs_stamp(pos) << XS_STAMP_SHIFT | fields, __ATOMIC_RELEASE);
    /* Orders the header before a position that another thread reports to the reader. */
    __atomic_store_n(&w->pos, next, __ATOMIC_RELEASE);
}

static inline xs_ring_result xs_writer_reserve(struct xs_writer *w, size_t n, void **payload)
{
    if (__builtin_expect(n >= w->too_long, 0)) {
        return XS_RING_TOO_LARGE;
    }
    uint64_t need = xs_span(n), tail = xs_tail(&w->slots, w->pos);
    xs_ring_result result;
    if (__builtin_expect(need > tail, 0)) {
        if ((result = xs_writer_room(w, tail)) != XS_RING_OK) {
            return result;
        }
        xs_writer_publish(w, XS_FLAG_SKIP << XS_FLAGS_SHIFT, tail);
    }
    *payload = xs_header(&w->slots, w->pos) + 1;
    return xs_writer_room(w, need);
}

static inline void xs_writer_commit(struct xs_writer *w, uint8_t tag, uint8_t flags, size_t n)
{
    xs_writer_publish(w, (uint64_t) flags << XS_FLAGS_SHIFT | (uint64_t) tag << XS_TAG_SHIFT | n, xs_span(n));
    __atomic_store_n(&w->bytes, w->bytes + n, __ATOMIC_RELAXED);
}

static inline void xs_reader_move(struct xs_reader *r, uint64_t pos)
{
    __atomic_store_n(&r->pos, pos, __ATOMIC_RELAXED);
    /* Orders the last read of the payload before the writer's reuse of it. */
    __atomic_store_n(r->published, pos | XS_POSITION_SET, __ATOMIC_RELEASE);
}

static inline xs_ring_result xs_reader_peek(struct xs_reader *r, xs_record *record)
{
    for (;;) {
        uint64_t pos = r->pos;
        const uint64_t *slot = xs_header(&r->slots, pos);
        /* Orders the header before the payload. */
        uint64_t header = __atomic_load_n(slot, __ATOMIC_ACQUIRE);
        if (header >> XS_STAMP_SHIFT != xs_stamp(pos)) {
            return XS_RING_WAIT;
        }
        uint8_t flags = (uint8_t) (header >> XS_FLAGS_SHIFT);
        uint64_t n = header & XS_LENGTH_MASK, tail = xs_tail(&r->slots, pos), half = r->plain_span;
        if ((flags & ~(XS_FLAG_MORE | XS_FLAG_CONTINUED)) == 0 && xs_span(n) <= (tail < half ? tail : half)) {
            *record = (xs_record){slot + 1, n, (uint8_t) (header >> XS_TAG_SHIFT), flags};
            return XS_RING_OK;
        }
        if (flags != XS_FLAG_SKIP || tail >= half) {
            return XS_RING_CORRUPT;
        }
        xs_reader_move(r, pos + tail);
    }
}

static inline void xs_reader_advance(struct xs_reader *r, const xs_record *record)
{
    __atomic_store_n(&r->bytes, r->bytes + record->length, __ATOMIC_RELAXED);
    xs_reader_move(r, r->pos + xs_span(record->length));
}

/* Whether a header has arrived. It moves nothing, and also serves a guarded ring. */
static inline bool xs_reader_is_ready(const struct xs_reader *r)
{
    return __atomic_load_n(xs_header(&r->slots, r->pos), __ATOMIC_RELAXED) >> XS_STAMP_SHIFT == xs_stamp(r->pos);
}

/* Whether the reader has moved since the writer last looked for room. */
static inline bool xs_writer_has_more_room(const struct xs_writer *w)
{
    return __atomic_load_n(w->reader_pos, __ATOMIC_RELAXED) - XS_POSITION_SET + w->slots.size != w->limit;
}

/* Whether the reader has yet to consume something. */
static inline bool xs_writer_is_ahead(const struct xs_writer *w)
{
    return __atomic_load_n(w->reader_pos, __ATOMIC_RELAXED) != (w->pos | XS_POSITION_SET);
}

/* Asks the other end for a wake-up, or takes the request back. */
static inline void xs_bell_set(struct xs_bell *b, bool is_asking)
{
    if (is_asking) {
        b->asked++;
        __atomic_store_n(b->own, b->asked, __ATOMIC_RELAXED);
    } else if (__atomic_load_n(b->own, __ATOMIC_RELAXED) != 0) {
        __atomic_store_n(b->own, 0, __ATOMIC_RELAXED);
    }
}

static inline bool xs_bell_has_changed(const struct xs_bell *b)
{
    return __atomic_load_n(b->peer, __ATOMIC_RELAXED) != b->seen;
}

/* Reports, once for each request, that the other end may be asleep. */
static inline bool xs_bell_is_wanted(struct xs_bell *b)
{
    const uint64_t request = __atomic_load_n(b->peer, __ATOMIC_RELAXED);
    if (__builtin_expect(request == b->seen, 1)) {
        return false;
    }
    b->seen = request;
    return request != 0;
}

#endif
