/* Changing a window's memory, piece by piece. Callers make each piece atomic by holding a lock. */
#ifndef XENSOCK_OSC_UPDATE_H
#define XENSOCK_OSC_UPDATE_H

#include "reduction.h"

/* A put or an accumulate that is under way. It must not be moved. */
typedef struct {
    xs_reduction reduction;
    bool reads, writes;
    xs_cursor reader, writer;
} xs_update;

void xs_update_open(xs_update *update, const xs_buffer *memory, xs_reduction reduction, bool fetches);
void xs_update_close(xs_update *update);

/* Applies the next operands, which MPI_NO_OP does not have. An update that fetches puts the values
 * from before into old. Unless it only replaces, size is a whole number of elements. */
void xs_update_apply(xs_update *update, const char *operands, size_t size, char *old);

void xs_compare_and_swap(char *memory, const char *value, const char *expected, size_t size, char *old);

/* Rounds down to whole elements. */
static inline size_t xs_whole_elements(size_t size, size_t element_size)
{
    return size - size % element_size;
}

#endif
