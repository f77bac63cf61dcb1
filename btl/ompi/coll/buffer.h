/* Buffers, as a collective's arguments describe them. */
#ifndef XENSOCK_COLL_BUFFER_H
#define XENSOCK_COLL_BUFFER_H

#include "coll.h"

#include "btl/ompi/common/cursor.h"

/* No predefined element is longer, or needs a stricter alignment. */
enum { XS_MAX_ELEMENT = 64 };

static inline xs_buffer xs_buffer_of(const void *base, size_t count, const ompi_datatype_t *type)
{
    return count * type->super.size > 0 ? xs_typed_buffer(base, count, &type->super) : xs_plain_buffer(base, 0);
}

/* Returns the address of an element of an array. */
static inline char *xs_element(const void *array, size_t index, const ompi_datatype_t *type)
{
    return (char *) array + (ptrdiff_t) index * (type->super.ub - type->super.lb);
}

/* An array of blocks, each of count elements. */
typedef struct {
    const void *base;
    size_t count;
    const ompi_datatype_t *type;
} xs_blocks;

static inline xs_buffer xs_blocks_at(xs_blocks blocks, int first, int how_many)
{
    const char *start = xs_element(blocks.base, (size_t) first * blocks.count, blocks.type);
    return xs_buffer_of(start, (size_t) how_many * blocks.count, blocks.type);
}

/* Returns an Open MPI status. */
int xs_copy_buffer(xs_buffer to, xs_buffer from);

#endif
