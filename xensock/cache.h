/* Copying with the caches in mind. Most of a message's time goes into moving
 * cache lines from one core to the other. Nothing here changes what is in a
 * ring, and a hint may safely name pages that have since been unmapped. */
#ifndef XENSOCK_CACHE_H
#define XENSOCK_CACHE_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <time.h>

#include "../ringbuf/ring.h"

static inline uint64_t xs_nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * UINT64_C(1000000000) + now.tv_nsec;
}

/* A cheap clock, with one to five ticks in a nanosecond. */
static inline uint64_t xs_ticks(void)
{
#ifdef __x86_64__
    return __builtin_ia32_rdtsc();
#else
    return 3 * xs_nanoseconds();
#endif
}

/* What a writer has learnt about one ring. It starts as zeros. Senders change it under the library's lock.
 * Progress uses the first three fields without the lock, which is safe because they are only hints. */
typedef struct {
    char *prefetch_from, *prefetch_to; /* the lines that the next message is likely to need */
    uint32_t burst;                    /* one-line messages sent since progress last polled the link */

    uint32_t expected_span;            /* of the next record to arrive; only progress uses it */

    /* The rest is for xs_copy_long. A lap is as many bytes as the ring holds. */
    bool bypassing;        /* long copies now use non-temporal stores */
    uint32_t cost[2];      /* ticks for 4 KiB, by the value of bypassing */
    uint32_t copies, laps; /* copies that could have been timed, and laps since bypassing changed */
    uint64_t in_lap;       /* bytes copied in this lap */
} xs_cache_state;

enum {
    XS_MEDIUM_COPY = 2048,    /* from about this size, memcpy may use a string instruction */
    XS_LONG_COPY = 4096,      /* below this, bypassing the caches never pays */
    XS_BURST = 2,             /* after so many one-line messages, more are expected */
    XS_BURST_LINES = 8,       /* how far ahead a burst prefetches */
    XS_MAX_BURST = 128,       /* the most lines that are claimed for the next burst */
    XS_CLAIMED_BYTES = 32768, /* how much is claimed after a message of at least half of that */
    XS_WATCHED_SPAN = 320,    /* the longest record whose later lines the reader polls too */
    XS_PREFETCH_BYTES = 1024  /* how much of a received record is prefetched */
};

void xs_copy_cached(char *to, const char *from, size_t size);
void xs_copy_long(xs_cache_state *cache, uint64_t ring_size, char *to, const char *from, size_t size);

static inline void xs_copy(xs_cache_state *cache, const struct xs_writer *w, char *to, const char *from, size_t size)
{
    if (__builtin_expect(size < XS_MEDIUM_COPY, 1)) {
        memcpy(to, from, size);
    } else if (size < XS_LONG_COPY) {
        xs_copy_cached(to, from, size);
    } else {
        xs_copy_long(cache, w->slots.size, to, from, size);
    }
}

/* Takes a line away from the reader, so that a store to it need not wait. */
static inline void xs_prefetch_for_write(const void *line)
{
#ifdef __x86_64__
    __asm__("prefetchw %0" : : "m"(*(const char *) line));
#else
    __builtin_prefetch(line, 1);
#endif
}

/* Has progress claim some bytes from a position on, as far as they are free and before the ring's end.
 * The first line is left alone: the reader is about to poll it. */
static inline void xs_predict(xs_cache_state *cache, const struct xs_writer *w, uint64_t position, uint64_t bytes)
{
    const uint64_t free_bytes = w->limit - position, tail = xs_tail(&w->slots, position);
    const uint64_t room = free_bytes < tail ? free_bytes : tail;
    char *start = (char *) xs_header(&w->slots, position);
    __atomic_store_n(&cache->prefetch_from, start + XS_SLOT_SIZE, __ATOMIC_RELAXED);
    __atomic_store_n(&cache->prefetch_to, start + (bytes < room ? bytes : room), __ATOMIC_RELAXED);
}

/* Expects the next message, or the next burst, to be like the one being written. */
static inline void xs_predict_next(xs_cache_state *cache, const struct xs_writer *w, size_t size)
{
    uint64_t span = xs_span(size);
    uint64_t next = w->pos + span;
    if (span == XS_SLOT_SIZE) {
        cache->burst++;
        if (cache->burst > XS_BURST && w->limit - next > XS_BURST_LINES * XS_SLOT_SIZE) {
            xs_prefetch_for_write(xs_header(&w->slots, next + XS_BURST_LINES * XS_SLOT_SIZE));
            xs_predict(cache, w, next, (cache->burst < XS_MAX_BURST ? cache->burst : XS_MAX_BURST) * XS_SLOT_SIZE);
        }
    } else if (size < XS_LONG_COPY) {
        if (span > XS_WATCHED_SPAN && span <= w->limit - next && span <= xs_tail(&w->slots, next)) {
            xs_predict(cache, w, next, span);
        }
    } else if (size >= XS_CLAIMED_BYTES / 2 && !cache->bypassing) {
        xs_predict(cache, w, next, XS_CLAIMED_BYTES);
    }
}

/* Progress calls this when a link has no traffic. It takes few lines at a time, so as not to delay an answer. */
static inline void xs_prefetch_predicted(xs_cache_state *cache)
{
    char *line = __atomic_load_n(&cache->prefetch_from, __ATOMIC_RELAXED);
    char *end = __atomic_load_n(&cache->prefetch_to, __ATOMIC_RELAXED);
    if (line < end) {
        for (int i = 0; i < 16 && line < end; i++) {
            xs_prefetch_for_write(line);
            line += XS_SLOT_SIZE;
        }
        __atomic_store_n(&cache->prefetch_from, line, __ATOMIC_RELAXED);
    }
}

/* Expects the next record to be like this one. */
static inline void xs_expect_next(xs_cache_state *cache, const xs_record *record)
{
    const uint64_t span = xs_span(record->length);
    cache->expected_span = span <= XS_WATCHED_SPAN ? span : 0;
}

/* Polls the later lines of a short record. They then travel beside its header's line, and not after it. */
static inline void xs_watch_expected(const xs_cache_state *cache, const struct xs_reader *r)
{
    for (uint32_t offset = XS_SLOT_SIZE; offset < cache->expected_span; offset += XS_SLOT_SIZE) {
        __builtin_prefetch(xs_header(&r->slots, r->pos + offset));
    }
}

/* Loads a record's first lines while the client matches it. The CPU's own prefetcher follows with the rest. */
static inline void xs_prefetch_record(const xs_record *record)
{
    for (size_t i = XS_SLOT_SIZE - XS_HEADER_SIZE; i < record->length && i < XS_PREFETCH_BYTES; i += XS_SLOT_SIZE) {
        __builtin_prefetch((const char *) record->payload + i);
    }
}

#endif
