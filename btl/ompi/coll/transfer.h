/* The step of which all collectives are made: sending to one rank while receiving from one, over links or the PML. */
#ifndef XENSOCK_COLL_TRANSFER_H
#define XENSOCK_COLL_TRANSFER_H

#include "sink.h"

enum { XS_NOBODY = -1 };

/* These two are xs_transfer where all its ranks use links (stream.c), and where some do not (transfer.c). */
int xs_stream(xs_module *module, int to, const xs_buffer *data, int from, xs_sink *sink);
int xs_transfer_by_pml(xs_module *module, int to, const xs_buffer *data, int from, xs_sink *sink);

static inline bool xs_needs_pml(const xs_module *module, int rank)
{
    return rank != XS_NOBODY && !module->topology.routes[rank].uses_link;
}

/* Returns an Open MPI status once the data may be reused and the sink is complete. Either rank may be XS_NOBODY.
 * The sink may have a kernel only if its rank uses a link, and may overwrite the data only if both ranks do.
 * As with a receive, it is an error if more arrives than the sink holds, but not if less does. */
static inline int xs_transfer(xs_module *module, int to, const xs_buffer *data, int from, xs_sink *sink)
{
    if (xs_needs_pml(module, to) || xs_needs_pml(module, from)) {
        return xs_transfer_by_pml(module, to, data, from, sink);
    }
    return xs_stream(module, to, data, from, sink);
}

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

#endif
