/* A buffer of a collective call, and what it must hold afterwards. */
#ifndef COLLECTIVES_BUFFER_H
#define COLLECTIVES_BUFFER_H

#include "../model/datatype.h"
#include "../model/layout.h"
#include "../model/value.h"

/* Data repeats after this many records. It is a prime, so that a piece in the wrong place shows. */
enum { PERIOD = 251, LARGEST_ELEMENT = 32 };

/* The elements that one rank contributes, or that result from a reduction. Element i is entry i % length. */
typedef struct {
    int length;
    uint8_t (*entries)[LARGEST_ELEMENT];
} pattern;

pattern new_pattern(const record *r, int records);

/* A buffer has one block, or one for each rank. Its gaps and margins hold noise, which must survive. */
typedef struct {
    const shape *layout; /* of one block */
    int blocks;
    typed_count typed;
    const slot *slots;
    size_t size;
    ptrdiff_t origin; /* where MPI's address lies, from the start of the memory */
    uint8_t *actual, *expected;
} buffer;

buffer new_buffer(stream *s, const shape *layout, int blocks);
void free_buffer(buffer *b);

static inline void *address_of(const buffer *b)
{
    return (void *) ((uintptr_t) b->actual + (uintptr_t) b->origin);
}

/* Stores a block that the call will read. */
void provide(buffer *b, int index, const pattern *p);
/* Notes a block that the call must write. */
void expect(buffer *b, int index, const pattern *p);

/* Returns whether the memory is as expected. If not, it complains. */
bool is_as_expected(const buffer *b, const char *name);

#endif
