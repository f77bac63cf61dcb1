/* A sink takes the chunks of one transfer as they arrive, and copies, unpacks or reduces them into their place. */
#ifndef XENSOCK_COLL_SINK_H
#define XENSOCK_COLL_SINK_H

#include "buffer.h"
#include "kernel.h"

typedef struct {
    xs_buffer data;
    /* With a kernel, data gets the combination of what arrives and of operand, which may be data itself. */
    const xs_kernel *kernel;
    const char *operand;
    bool arrives_on_left;

    /* The rest starts as zeros, and is the transfer's. */
    bool is_complete;
    size_t received;   /* this exceeds the data's size if the sender has more */
    size_t unsent;     /* so many bytes at the end of the data must be sent before they are overwritten */
    xs_cursor *cursor; /* for data with gaps */
} xs_sink;

static inline bool xs_sink_is_ready(const xs_sink *sink, size_t size)
{
    return !sink->is_complete && (sink->unsent == 0 || sink->received + size <= sink->data.size - sink->unsent);
}

/* Puts a chunk that fits after what has been received. */
void xs_sink_store(const xs_sink *sink, const char *chunk, size_t size);

/* The sink must be ready. It drops what does not fit. */
static inline void xs_sink_take(xs_sink *sink, const char *chunk, size_t size, bool is_last)
{
    if (size > 0 && sink->received < sink->data.size) {
        xs_sink_store(sink, chunk, MIN(size, sink->data.size - sink->received));
    }
    sink->received += size;
    sink->is_complete = is_last;
}

#endif
