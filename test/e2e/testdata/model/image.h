/* A stretch of memory beside what it must hold in the end. */
#ifndef MODEL_IMAGE_H
#define MODEL_IMAGE_H

#include "random.h"

/* So many bytes before and behind every buffer must stay as they are. */
enum { GUARD = 32 };

/* The three arrays take the offsets from low up to, but not including, high. Those need not include 0. */
typedef struct {
    ptrdiff_t low, high;
    uint8_t *actual;
    uint8_t *expected;
    bool *ignored;
} image;

/* Returns noise that is expected to stay, with guards around the offsets given. Offset 0 is aligned. */
image noisy_image(stream *s, ptrdiff_t low, ptrdiff_t high);

/* Makes the actual bytes equal to the expected ones. */
void realize(const image *im);

/* Compares the bytes in a range, and complains of the first one that is wrong. */
bool matches(const image *im, ptrdiff_t from, ptrdiff_t to, const char *name);

#endif
