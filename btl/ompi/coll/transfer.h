/* The step of which all collectives are made: sending to one rank while receiving from one, over links or the PML. */
#ifndef XENSOCK_COLL_TRANSFER_H
#define XENSOCK_COLL_TRANSFER_H

#include "sink.h"

enum { XS_NOBODY = -1 };

/* Returns an Open MPI status once the data may be reused and the sink is complete. Either rank may be XS_NOBODY.
 * A sink may have a kernel, or overwrite the data that is sent, only if both halves use links.
 * As with a receive, it is an error if more arrives than the sink holds, but not if less does. */
int xs_transfer(xs_module *module, int to, const xs_buffer *data, int from, xs_sink *sink);

static inline int xs_send_to(xs_module *module, int to, xs_buffer data)
{
    return xs_transfer(module, to, &data, XS_NOBODY, NULL);
}

static inline int xs_receive_from(xs_module *module, int from, xs_buffer data)
{
    return xs_transfer(module, XS_NOBODY, NULL, from, &(xs_sink){.data = data});
}

static inline int xs_exchange(xs_module *module, int to, xs_buffer sent, int from, xs_buffer received)
{
    return xs_transfer(module, to, &sent, from, &(xs_sink){.data = received});
}

/* stream.c: the same, for ranks that use links. */
int xs_stream(xs_module *module, int to, const xs_buffer *data, int from, xs_sink *sink);

#endif
