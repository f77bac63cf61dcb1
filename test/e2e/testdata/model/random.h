/* Random numbers that are the same on every rank and with every C library.
 * C leaves the order of operands open, so no expression draws twice from one stream. */
#ifndef MODEL_RANDOM_H
#define MODEL_RANDOM_H

#include "job.h"

typedef struct {
    uint64_t state;
} stream;

/* The generator is SplitMix64. */
static inline uint64_t random_bits(stream *s)
{
    s->state += 0x9e3779b97f4a7c15;
    uint64_t bits = s->state;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
}

/* Returns one of the many streams that follow from a parent, which does not advance. */
static inline stream branch(stream parent, int label)
{
    stream child = {random_bits(&parent) + (uint64_t) label};
    return (stream) {random_bits(&child)};
}

/* Returns a new stream, and advances the parent. */
static inline stream split(stream *parent)
{
    return (stream) {random_bits(parent)};
}

static inline int below(stream *s, int limit)
{
    return (int) (random_bits(s) % (uint64_t) limit);
}

/* Both ends are possible. */
static inline int between(stream *s, int least, int most)
{
    return least + below(s, most - least + 1);
}

static inline bool one_in(stream *s, int times)
{
    return below(s, times) == 0;
}

/* Returns a divisor of a positive number, no greater than the limit. */
static inline int random_divisor(stream *s, int number, int limit)
{
    int divisor = between(s, 1, (int) smaller(number, 64));
    while (number % divisor != 0) {
        divisor--;
    }
    if (one_in(s, 2) && number / divisor <= limit) {
        return number / divisor;
    }
    return divisor <= limit ? divisor : 1;
}

static inline void fill_with_noise(stream *s, uint8_t *bytes, size_t size)
{
    for (size_t done = 0; done < size; done += sizeof(uint64_t)) {
        const uint64_t bits = random_bits(s);
        memcpy(bytes + done, &bits, smaller(sizeof bits, size - done));
    }
}

#endif
