/* Receiving from one peer. */
#ifndef XENSOCK_RECEIVE_H
#define XENSOCK_RECEIVE_H

#include "xensock.h"

void xs_deliver_unusual(xs_endpoint *endpoint, uint8_t tag, const void *payload, size_t size);
int xs_receive_through_go(xs_endpoint *endpoint);

static inline void xs_deliver(xs_endpoint *endpoint, uint8_t tag, const void *payload, size_t size)
{
    if (OPAL_LIKELY(!xs.closing && tag < MCA_BTL_TAG_MAX && mca_btl_base_active_message_trigger[tag].cbfunc != NULL)) {
        mca_btl_base_segment_t segment = {.seg_addr.pval = (void *) payload, .seg_len = size};
        xs_hand_over(endpoint->module, endpoint, tag, &segment, 1);
    } else {
        xs_deliver_unusual(endpoint, tag, payload, size);
    }
}

/* Returns the number of messages. */
static inline int xs_receive(xs_endpoint *endpoint)
{
    for (int count = 0; count < XS_BATCH; count++) {
        xs_record record;
        xs_port_result result = xs_port_peek(endpoint->port, &record);
        if (result != XS_PORT_OK) {
            return result == XS_PORT_WAIT ? count : count + xs_receive_through_go(endpoint);
        }
        xs_fetch(&record);
        xs_deliver(endpoint, record.tag, record.payload, record.length);
        xs_port_advance(endpoint->port, &record);
    }
    return XS_BATCH;
}

#endif
