/* Long copies into a ring.
 *
 * Where the two cores share a cache, an ordinary copy is the fastest. Where they
 * do not, stores that bypass the caches are over twice as fast. A guest cannot
 * see which is so, and it changes as the host moves its CPUs. So this times the
 * way that it uses, remembers what the other cost, and tries that now and then. */
#include "cache.h"

#ifdef __x86_64__

#include <emmintrin.h>

enum {
    TIMED_EVERY = 3,
    /* The first lap of the ring finds the caches as the other way left them. */
    LEAST_LAPS = 2,
    /* After so many, the other way is tried again. Bypassing always costs much the same. */
    MOST_LAPS_BYPASSING = 64,
    MOST_LAPS_CACHED = 1024
};

static void bypass(char *to, const char *from, size_t size)
{
    size_t head = -(uintptr_t) to % XS_SLOT_SIZE;
    memcpy(to, from, head);
    for (to += head, from += head, size -= head; size >= XS_SLOT_SIZE; size -= XS_SLOT_SIZE) {
#pragma GCC unroll 4
        for (size_t i = 0; i < XS_SLOT_SIZE / sizeof(__m128i); i++, to += sizeof(__m128i), from += sizeof(__m128i)) {
            _mm_stream_si128((__m128i *) to, _mm_loadu_si128((const __m128i *) from));
        }
    }
    memcpy(to, from, size);
    /* Orders these stores, which nothing else does, before the record's header. */
    _mm_sfence();
}

/* Takes small steps, so that an interrupt or a page fault counts for little. */
static void learn(uint32_t *cost, uint64_t sample)
{
    if (*cost == 0) {
        *cost = sample < UINT16_MAX ? sample + 1 : UINT16_MAX;
    } else if (sample > *cost) {
        *cost += *cost < UINT32_MAX / 2 ? *cost / 8 + 1 : 0;
    } else {
        *cost -= *cost / 4;
    }
}

static void end_lap(xs_cache *cache)
{
    uint64_t own = cache->cost[cache->bypassing], other = cache->cost[!cache->bypassing];
    uint32_t most = cache->bypassing ? MOST_LAPS_BYPASSING : MOST_LAPS_CACHED;
    cache->in_lap = 0;
    if (++cache->laps >= LEAST_LAPS && (5 * other < 4 * own || cache->laps >= most)) {
        cache->bypassing = !cache->bypassing;
        cache->laps = 0;
    }
}

static void copy(bool bypassing, char *to, const char *from, size_t size)
{
    if (bypassing) {
        bypass(to, from, size);
    } else {
        memcpy(to, from, size);
    }
}

/* Copies, and returns the ticks that this costs the two ends together. */
static uint64_t timed_copy(bool bypassing, char *to, const char *from, size_t size)
{
    uint64_t start = xs_ticks();
    copy(bypassing, to, from, size);
    if (!bypassing) {
        /* Each line must go back to the reader, which is quicker than winning it was. */
        return 3 * (xs_ticks() - start) / 2;
    }
    /* The writer gets off lightly, and the reader must go to memory. So try that too. */
    for (size_t i = 0; i < size; i += XS_SLOT_SIZE) {
        (void) *(volatile char *) (to + i);
    }
    _mm_lfence();
    return xs_ticks() - start;
}

void xs_copy_long(xs_cache *cache, uint64_t ring_size, char *to, const char *from, size_t size)
{
    bool learning = cache->bypassing ? cache->laps == LEAST_LAPS - 1 : cache->laps >= LEAST_LAPS - 1;
    if (learning && ++cache->copies % TIMED_EVERY == 0) {
        learn(&cache->cost[cache->bypassing], timed_copy(cache->bypassing, to, from, size) * XS_LONG_COPY / size);
    } else {
        copy(cache->bypassing, to, from, size);
    }
    if ((cache->in_lap += size) >= ring_size) {
        end_lap(cache);
    }
}

#else

void xs_copy_long(xs_cache *cache, uint64_t ring_size, char *to, const char *from, size_t size)
{
    memcpy(to, from, size);
}

#endif
