/* Medium and long copies into a ring.
 *
 * Where the two cores share a cache, an ordinary copy is the fastest. Where they
 * do not, stores that bypass the caches are over twice as fast. A guest cannot
 * see which is so, and it changes as the host moves its CPUs. So this times the
 * way that it uses, remembers what the other cost, and tries that now and then.
 *
 * internal/sys/ntcopy makes the same choice for Go's streams, but by another measure.
 * A message's latency is the writer's copy plus the reader's, so the reader's cost is
 * estimated here too. A stream's two ends copy at the same time, so ntcopy times only
 * the writer. Nor can they share the copy: Go programs are built without cgo, and a
 * call into Go costs more than a message. */
#include "cache.h"

#ifdef __x86_64__

#include <immintrin.h>

enum {
    CLAIM_AHEAD = 512, /* bytes */
    TIMED_EVERY = 3,
    /* The first lap of the ring finds the caches as the other way left them. */
    MIN_LAPS = 2,
    /* After so many, the other way is tried again. Bypassing always costs much the same. */
    MAX_LAPS_BYPASSING = 64,
    MAX_LAPS_CACHED = 1024
};

static void bypass(char *to, const char *from, size_t size)
{
    size_t head = -(uintptr_t) to % XS_SLOT_SIZE; /* the bytes before the first whole line */
    size_t end = size - (size - head) % XS_SLOT_SIZE;
    memcpy(to, from, head);
    for (size_t line = head; line < end; line += XS_SLOT_SIZE) {
#pragma GCC unroll 4
        for (size_t i = 0; i < XS_SLOT_SIZE; i += sizeof(__m128i)) {
            _mm_stream_si128((__m128i *) (to + line + i), _mm_loadu_si128((const __m128i *) (from + line + i)));
        }
    }
    memcpy(to + end, from + end, size - end);
    /* Orders these stores, which nothing else does, before the record's header. */
    _mm_sfence();
}

/* Copies at least a line, and claims each line some time before it stores to it. */
static __attribute__((target("avx2"))) void copy_claiming(char *to, const char *from, size_t size)
{
    const size_t head = -(uintptr_t) to % XS_SLOT_SIZE;
    const size_t end = size - (size - head) % XS_SLOT_SIZE;
    memcpy(to, from, XS_SLOT_SIZE);
    for (size_t line = head; line < end; line += XS_SLOT_SIZE) {
        xs_prefetch_for_write(to + line + CLAIM_AHEAD);
#pragma GCC unroll 2
        for (size_t i = 0; i < XS_SLOT_SIZE; i += sizeof(__m256i)) {
            _mm256_store_si256((__m256i *) (to + line + i), _mm256_loadu_si256((const __m256i *) (from + line + i)));
        }
    }
    memcpy(to + size - XS_SLOT_SIZE, from + size - XS_SLOT_SIZE, XS_SLOT_SIZE);
}

/* For long copies memcpy uses a string instruction. On AMD's processors, that is slow on lines that another core holds. */
static bool has_slow_memcpy(void)
{
    return __builtin_cpu_is("amd") && __builtin_cpu_supports("avx2");
}

/* Moves the estimate towards a sample in small steps, so that an interrupt or a page fault counts for little. */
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

static void end_lap(xs_cache_state *cache)
{
    uint64_t own = cache->cost[cache->bypassing];
    uint64_t other = cache->cost[!cache->bypassing];
    bool other_is_cheaper = 5 * other < 4 * own; /* by a fifth or more */
    uint32_t most = cache->bypassing ? MAX_LAPS_BYPASSING : MAX_LAPS_CACHED;
    cache->in_lap = 0;
    cache->laps++;
    if (cache->laps >= MIN_LAPS && (other_is_cheaper || cache->laps >= most)) {
        cache->bypassing = !cache->bypassing;
        cache->laps = 0;
    }
}

void xs_copy_cached(char *to, const char *from, size_t size)
{
    if (has_slow_memcpy()) {
        copy_claiming(to, from, size);
    } else {
        memcpy(to, from, size);
    }
}

static void copy(bool bypassing, char *to, const char *from, size_t size)
{
    if (bypassing) {
        bypass(to, from, size);
    } else {
        xs_copy_cached(to, from, size);
    }
}

/* Copies, and returns the ticks that this costs the two ends together. */
static uint64_t timed_copy(bool bypassing, char *to, const char *from, size_t size)
{
    uint64_t start = xs_ticks();
    copy(bypassing, to, from, size);
    if (!bypassing) {
        /* The reader must fetch each line back, which takes about half as long as the writer took. */
        return 3 * (xs_ticks() - start) / 2;
    }
    /* The stores were cheap, but the reader must now load from memory. Reading the lines back measures that. */
    for (size_t i = 0; i < size; i += XS_SLOT_SIZE) {
        (void) *(volatile char *) (to + i);
    }
    _mm_lfence();
    return xs_ticks() - start;
}

void xs_copy_long(xs_cache_state *cache, uint64_t ring_size, char *to, const char *from, size_t size)
{
    bool learning = cache->bypassing ? cache->laps == MIN_LAPS - 1 : cache->laps >= MIN_LAPS - 1;
    if (learning) {
        cache->copies++;
    }
    if (learning && cache->copies % TIMED_EVERY == 0) {
        uint64_t ticks = timed_copy(cache->bypassing, to, from, size);
        learn(&cache->cost[cache->bypassing], ticks * XS_LONG_COPY / size);
    } else {
        copy(cache->bypassing, to, from, size);
    }
    cache->in_lap += size;
    if (cache->in_lap >= ring_size) {
        end_lap(cache);
    }
}

#else

void xs_copy_cached(char *to, const char *from, size_t size)
{
    memcpy(to, from, size);
}

void xs_copy_long(xs_cache_state *cache, uint64_t ring_size, char *to, const char *from, size_t size)
{
    memcpy(to, from, size);
}

#endif
