/* Puts arriving chunks into their place. */
#include "sink.h"

enum { BOUNCE_SIZE = 4096 };

static void reduce_aligned(const xs_sink *sink, size_t offset, const char *chunk, size_t size)
{
    const char *operand = sink->operand + offset;
    const char *left = sink->arrives_on_left ? chunk : operand;
    const char *right = sink->arrives_on_left ? operand : chunk;
    xs_kernel_run(sink->kernel, left, right, sink->data.base + offset, size);
}

static __attribute__((noinline)) void reduce_unaligned(const xs_sink *sink, const char *chunk, size_t size)
{
    _Alignas(XS_MAX_ELEMENT) char copy[BOUNCE_SIZE];
    for (size_t done = 0; done < size; done += BOUNCE_SIZE) {
        const size_t part = MIN(size - done, BOUNCE_SIZE);
        memcpy(copy, chunk + done, part);
        reduce_aligned(sink, sink->received + done, copy, part);
    }
}

void xs_sink_store(const xs_sink *sink, const char *chunk, size_t size)
{
    if (sink->cursor != NULL) {
        xs_cursor_write(sink->cursor, chunk, size);
    } else if (sink->kernel == NULL) {
        xs_move(sink->data.base + sink->received, chunk, size);
    } else if (((uintptr_t) chunk & (sink->kernel->type->super.align - 1)) == 0) {
        reduce_aligned(sink, sink->received, chunk, size);
    } else {
        reduce_unaligned(sink, chunk, size);
    }
}
