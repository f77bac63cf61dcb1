/* The areas that are attached to a dynamic window, and the bounds of an access with gaps. */
#include "memory.h"

#include <search.h>

#include "xensock/alloc.h"

typedef struct {
    uintptr_t start, end;
} area;

/* Attached areas do not overlap, so one that overlaps another can count as equal to it. */
static int compare(const void *left, const void *right)
{
    const area *a = left, *b = right;
    if (a->end <= b->start) {
        return -1;
    }
    return b->end <= a->start ? 1 : 0;
}

static area *area_at(const xs_memory *memory, uintptr_t address)
{
    area **node = tfind(&(area){address, address + 1}, &memory->areas, compare);
    return node != NULL ? *node : NULL;
}

/* The bytes may lie in several areas, if those are adjacent. */
static bool are_bytes_attached(const xs_memory *memory, uintptr_t start, uintptr_t end)
{
    while (start < end) {
        const area *found = area_at(memory, start);
        if (found == NULL) {
            return false;
        }
        start = found->end;
    }
    return true;
}

/* A datatype's gaps need not be attached. */
static bool are_blocks_attached(const xs_memory *memory, const xs_buffer *access)
{
    xs_cursor cursor;
    xs_cursor_open(&cursor, access, XS_READING);
    bool attached = true;
    for (bool done = false; attached && !done;) {
        struct iovec blocks[64];
        uint32_t count = sizeof blocks / sizeof *blocks;
        size_t size;
        done = opal_convertor_raw(&cursor.convertor, blocks, &count, &size) != 0;
        for (uint32_t i = 0; attached && i < count; i++) {
            const uintptr_t start = (uintptr_t) blocks[i].iov_base;
            attached = are_bytes_attached(memory, start, start + blocks[i].iov_len);
        }
    }
    xs_cursor_close(&cursor);
    return attached;
}

/* Finds the bytes from an access's lowest to its highest. It returns false if their offsets are out of range. */
static bool find_span(const xs_buffer *access, area *span)
{
    const opal_datatype_t *type = access->type;
    int64_t low = 0;
    int64_t high = (int64_t) access->size;
    bool overflows = false;
    if (type != NULL) {
        int64_t extent, last; /* an extent may be negative */
        overflows |= __builtin_sub_overflow(type->ub, type->lb, &extent);
        overflows |= __builtin_mul_overflow(access->count - 1, extent, &last);
        overflows |= __builtin_add_overflow(type->true_lb, MIN(last, 0), &low);
        overflows |= __builtin_add_overflow(type->true_ub, MAX(last, 0), &high);
    } else if (high <= 0) {
        return false;
    }
    overflows |= __builtin_add_overflow((intptr_t) access->base, low, &low);
    overflows |= __builtin_add_overflow((intptr_t) access->base, high, &high);
    *span = (area){(uintptr_t) low, (uintptr_t) high};
    return !overflows && low >= 0;
}

bool xs_span_lies_within(const xs_buffer *access, size_t size)
{
    area span;
    return find_span(access, &span) && span.end <= size;
}

bool xs_is_attached(const xs_memory *memory, const xs_buffer *access)
{
    area span;
    if (!find_span(access, &span)) {
        return false;
    }
    return are_bytes_attached(memory, span.start, span.end) ||
           (access->type != NULL && are_blocks_attached(memory, access));
}

int xs_memory_attach(xs_memory *memory, const void *base, size_t size)
{
    const area wanted = {(uintptr_t) base, (uintptr_t) base + size};
    if (!memory->is_dynamic) {
        return MPI_ERR_RMA_FLAVOR;
    }
    if (size > PTRDIFF_MAX) {
        return MPI_ERR_SIZE;
    }
    if (size == 0) {
        memory->empty_areas++;
        return MPI_SUCCESS;
    }
    if (tfind(&wanted, &memory->areas, compare) != NULL) {
        return MPI_ERR_RMA_ATTACH;
    }
    area *added = xs_check_alloc(malloc(sizeof *added));
    *added = wanted;
    xs_check_alloc(tsearch(added, &memory->areas, compare));
    return MPI_SUCCESS;
}

int xs_memory_detach(xs_memory *memory, const void *base)
{
    if (!memory->is_dynamic) {
        return MPI_ERR_RMA_FLAVOR;
    }
    area *found = area_at(memory, (uintptr_t) base);
    if (found != NULL && found->start == (uintptr_t) base) {
        tdelete(found, &memory->areas, compare);
        free(found);
        return MPI_SUCCESS;
    }
    if (memory->empty_areas == 0) {
        return MPI_ERR_BASE;
    }
    memory->empty_areas--;
    return MPI_SUCCESS;
}

void xs_memory_detach_all(xs_memory *memory)
{
    tdestroy(memory->areas, free);
}
