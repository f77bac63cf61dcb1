/* The C twin of a guarded ring, which guard.go describes. The functions in ring.h refuse every
 * record of such a ring, so a caller tries these only after one of those has failed. */
#ifndef XENSOCK_GUARD_H
#define XENSOCK_GUARD_H

#include <stdbool.h>
#include <string.h>

#include "ring.h"

static inline bool xs_guard_is_on(const struct xs_guard *g)
{
    return g->mark != NULL;
}

/* Whether the memory has the mark, and this end's own position in the given word. */
static inline bool xs_guard_holds(const struct xs_guard *g, const uint64_t *position, uint64_t expected)
{
    return __atomic_load_n(position, __ATOMIC_ACQUIRE) == expected && __atomic_load_n(g->mark, __ATOMIC_ACQUIRE) == g->value;
}

/* A checksum in the making. */
typedef struct {
    uint64_t key0, key1, a, b;
    size_t filled; /* bytes in partial */
    unsigned char partial[XS_SUM_BLOCK];
} xs_sum;

static inline uint64_t xs_mix(uint64_t a, uint64_t b)
{
    __extension__ const unsigned __int128 product = (unsigned __int128) a * b;
    return (uint64_t) (product >> 64) ^ (uint64_t) product;
}

static inline xs_sum xs_sum_begin(const struct xs_guard *g, uint64_t pos, uint64_t header)
{
    return (xs_sum){.key0 = g->key0, .key1 = g->key1, .a = g->key1 ^ pos, .b = g->key0 ^ header};
}

static inline void xs_sum_blocks(xs_sum *s, const unsigned char *from, size_t count)
{
    uint64_t a = s->a, b = s->b;
    for (size_t i = 0; i < count; i++) {
        uint64_t words[4];
        memcpy(words, from + i * XS_SUM_BLOCK, sizeof words);
        a = xs_mix(words[0] ^ s->key0, words[1] ^ a);
        b = xs_mix(words[2] ^ s->key1, words[3] ^ b);
    }
    s->a = a;
    s->b = b;
}

static inline void xs_sum_add(xs_sum *s, const unsigned char *from, size_t size)
{
    if (s->filled > 0) {
        const size_t lacking = XS_SUM_BLOCK - s->filled;
        if (size < lacking) {
            memcpy(s->partial + s->filled, from, size);
            s->filled += size;
            return;
        }
        memcpy(s->partial + s->filled, from, lacking);
        xs_sum_blocks(s, s->partial, 1);
        from += lacking;
        size -= lacking;
    }
    xs_sum_blocks(s, from, size / XS_SUM_BLOCK);
    s->filled = size % XS_SUM_BLOCK;
    memcpy(s->partial, from + size - s->filled, s->filled);
}

static inline uint64_t xs_sum_end(xs_sum *s, uint64_t before)
{
    memset(s->partial + s->filled, 0, XS_SUM_BLOCK - s->filled);
    xs_sum_blocks(s, s->partial, 1);
    return xs_mix(s->a ^ s->key1, s->b ^ s->key0 ^ before);
}

static inline bool xs_writer_owns_memory(const struct xs_writer *w)
{
    return xs_guard_holds(&w->guard, w->guard.written, w->pos);
}

static inline bool xs_guarded_publish(struct xs_writer *w, uint64_t fields, uint64_t length)
{
    if (!xs_writer_owns_memory(w)) {
        return false;
    }
    /* The header's store orders this before the record, so the reader never gets ahead of it. */
    __atomic_store_n(w->guard.written, w->pos + length, __ATOMIC_RELAXED);
    xs_writer_publish(w, fields, length);
    return true;
}

/* Copies bytes to the ring and adds them to the sum, for as long as the memory is the ring's. Each
 * piece is read once, because the program may be changing it, as it may a window's memory. */
static inline bool xs_guarded_copy(const struct xs_writer *w, xs_sum *sum, char *to, const char *from, size_t size)
{
    unsigned char piece[XS_GUARDED_PIECE];
    for (size_t done = 0; done < size; done += sizeof piece) {
        const size_t n = size - done < sizeof piece ? size - done : sizeof piece;
        memcpy(piece, from + done, n);
        /* Keeps the compiler from reading the source again in place of the piece. */
        __asm__ volatile("" : : "r"(piece) : "memory");
        xs_sum_add(sum, piece, n);
        if (!xs_writer_owns_memory(w)) {
            return false;
        }
        memcpy(to + done, piece, n);
    }
    return true;
}

/* Writes head and body as one record. */
static inline xs_ring_result xs_guarded_write(struct xs_writer *w, uint8_t tag, uint8_t flags, const void *head, size_t head_size,
                                              const void *body, size_t body_size)
{
    const size_t n = head_size + body_size;
    if (n > w->slots.size / 2 - XS_HEADER_SIZE - XS_SUM_SIZE) {
        return XS_RING_TOO_LARGE;
    }
    if (!xs_writer_owns_memory(w)) {
        return XS_RING_CORRUPT;
    }
    const uint64_t need = xs_span(n + XS_SUM_SIZE), tail = xs_tail(&w->slots, w->pos);
    xs_ring_result result = xs_writer_room(w, need > tail ? tail : need);
    if (result == XS_RING_OK && need > tail) {
        result = xs_guarded_publish(w, XS_FLAG_SKIP << XS_FLAGS_SHIFT, tail) ? xs_writer_room(w, need) : XS_RING_CORRUPT;
    }
    if (result != XS_RING_OK) {
        return result;
    }
    const uint64_t fields = (uint64_t) flags << XS_FLAGS_SHIFT | (uint64_t) tag << XS_TAG_SHIFT | (n + XS_SUM_SIZE);
    char *room = (char *) (xs_header(&w->slots, w->pos) + 1);
    xs_sum sum = xs_sum_begin(&w->guard, w->pos, xs_stamp(w->pos) << XS_STAMP_SHIFT | fields);
    if (!xs_guarded_copy(w, &sum, room, head, head_size) || !xs_guarded_copy(w, &sum, room + head_size, body, body_size)) {
        return XS_RING_CORRUPT;
    }
    const uint64_t checksum = xs_sum_end(&sum, w->bytes);
    memcpy(room + n, &checksum, sizeof checksum);
    if (!xs_guarded_publish(w, fields, need)) {
        return XS_RING_CORRUPT;
    }
    __atomic_store_n(&w->bytes, w->bytes + n, __ATOMIC_RELAXED);
    return XS_RING_OK;
}

static inline bool xs_reader_owns_memory(const struct xs_reader *r)
{
    return xs_guard_holds(&r->guard, r->published, r->pos | XS_POSITION_SET);
}

/* Copies the next record's payload to a buffer that is half as long as the ring, and checks the copy. */
static inline xs_ring_result xs_guarded_peek(struct xs_reader *r, void *buffer, xs_record *record)
{
    for (;;) {
        const uint64_t pos = r->pos;
        const uint64_t *slot = xs_header(&r->slots, pos);
        /* Orders the header before the payload. */
        const uint64_t header = __atomic_load_n(slot, __ATOMIC_ACQUIRE);
        if (header >> XS_STAMP_SHIFT != xs_stamp(pos)) {
            return XS_RING_WAIT;
        }
        if (!xs_reader_owns_memory(r)) {
            return XS_RING_CORRUPT;
        }
        const uint8_t flags = (uint8_t) (header >> XS_FLAGS_SHIFT);
        const uint64_t length = header & XS_LENGTH_MASK, tail = xs_tail(&r->slots, pos), half = r->slots.size / 2;
        if (flags == XS_FLAG_SKIP && tail < half) {
            xs_reader_move(r, pos + tail);
            continue;
        }
        if ((flags & ~(XS_FLAG_MORE | XS_FLAG_CONTINUED)) != 0 || length < XS_SUM_SIZE || xs_span(length) > (tail < half ? tail : half)) {
            return XS_RING_CORRUPT;
        }
        memcpy(buffer, slot + 1, length);
        /* Keeps the compiler from reading the ring again in place of the copy. */
        __asm__ volatile("" : : "r"(buffer) : "memory");
        *record = (xs_record){buffer, length - XS_SUM_SIZE, (uint8_t) (header >> XS_TAG_SHIFT), flags};
        uint64_t checksum;
        memcpy(&checksum, (const char *) buffer + record->length, sizeof checksum);
        xs_sum sum = xs_sum_begin(&r->guard, pos, header);
        xs_sum_add(&sum, buffer, record->length);
        return xs_sum_end(&sum, r->bytes) == checksum ? XS_RING_OK : XS_RING_CORRUPT;
    }
}

/* In memory that was replaced, this moves only the private position, and so every later check fails. */
static inline void xs_guarded_advance(struct xs_reader *r, const xs_record *record)
{
    const uint64_t next = r->pos + xs_span(record->length + XS_SUM_SIZE);
    __atomic_store_n(&r->bytes, r->bytes + record->length, __ATOMIC_RELAXED);
    if (xs_reader_owns_memory(r)) {
        xs_reader_move(r, next);
    } else {
        __atomic_store_n(&r->pos, next, __ATOMIC_RELAXED);
    }
}

#endif
