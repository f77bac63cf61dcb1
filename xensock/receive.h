/* Receiving from one peer. */
#ifndef XENSOCK_RECEIVE_H
#define XENSOCK_RECEIVE_H

#include "engine.h"

/* For all but whole messages in a sound ring. */
int xs_receive_through_go(xs_link *link);

static inline void xs_deliver(xs_link *link, uint8_t tag, const void *payload, size_t size)
{
    if (XS_UNLIKELY(xs_engine.helping)) {
        xs_deliver_as_helper(link, tag, payload, size);
    } else {
        xs_engine.receivers[tag](&link->peer, tag, payload, size);
    }
}

/* Returns the number of messages. */
static inline int xs_receive(xs_link *link)
{
    for (int count = 0; count < XS_BATCH; count++) {
        xs_record record;
        xs_port_result result = xs_port_peek(link->port, &record);
        if (result != XS_PORT_OK) {
            return result == XS_PORT_WAIT ? count : count + xs_receive_through_go(link);
        }
        xs_fetch(&record);
        xs_deliver(link, record.tag, record.payload, record.length);
        xs_port_advance(link->port, &record);
    }
    return XS_BATCH;
}

#endif
