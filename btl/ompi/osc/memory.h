/* The memory that one rank exposes in a window, and whether an access lies within it. */
#ifndef XENSOCK_OSC_MEMORY_H
#define XENSOCK_OSC_MEMORY_H

#include "btl/ompi/common/cursor.h"

/* The component's lock guards it. */
typedef struct {
    char *base;
    size_t size;
    /* A dynamic window has a base of NULL, and these. */
    bool is_dynamic;
    void *areas;        /* a tree of tsearch */
    size_t empty_areas; /* those of size 0, which are only counted */
} xs_memory;

bool xs_span_lies_within(const xs_buffer *access, size_t size);
bool xs_is_attached(const xs_memory *memory, const xs_buffer *access);

/* In these two, the base of the access is an offset from that of the memory. The access is not empty. */
static inline bool xs_lies_within(const xs_buffer *access, size_t size)
{
    const uintptr_t offset = (uintptr_t) access->base;
    if (access->type == NULL) {
        return offset <= size && access->size <= size - offset;
    }
    return xs_span_lies_within(access, size);
}

static inline bool xs_memory_holds(const xs_memory *memory, const xs_buffer *access)
{
    return memory->is_dynamic ? xs_is_attached(memory, access) : xs_lies_within(access, memory->size);
}

/* Turns such an offset into an address. */
static inline xs_buffer xs_rebased(const xs_buffer *access, const char *base)
{
    xs_buffer moved = *access;
    moved.base = (char *) ((uintptr_t) base + (uintptr_t) access->base);
    return moved;
}

/* These two return an MPI error class. */
int xs_memory_attach(xs_memory *memory, const void *base, size_t size);
int xs_memory_detach(xs_memory *memory, const void *base);
void xs_memory_detach_all(xs_memory *memory);

#endif
