/* Hands what libxensock receives to Open MPI. */
#include "btl_xensock.h"

#include "opal/runtime/opal_progress.h"

static __attribute__((cold, noinline)) void refuse(xs_endpoint *endpoint, uint8_t tag)
{
    fprintf(stderr, "xensock: rank %u sent a message with tag %u, which nothing here receives; "
            "do all ranks run the same Open MPI?\n", endpoint->name.vpid, tag);
    xs_fail(endpoint);
}

static void receive(xs_peer *peer, uint8_t tag, const void *payload, size_t size)
{
    xs_endpoint *endpoint = peer->context;
    if (OPAL_UNLIKELY(mca_btl_base_active_message_trigger[tag].cbfunc == NULL)) {
        refuse(endpoint, tag);
        return;
    }
    mca_btl_base_segment_t segment = {.seg_addr.pval = (void *) payload, .seg_len = size};
    xs_hand_over(endpoint->module, endpoint, tag, &segment, 1);
}

static void begin(xs_peer *peer)
{
    xs_endpoint_of_peer(peer);
    /* Until a peer is added, Open MPI calls progress only one time in eight. */
    opal_progress_register(xs_progress);
}

static void end(xs_peer *peer, xs_status status)
{
    if (status == XS_FAILED) {
        xs_fail(peer->context);
    }
}

xs_client xs_btl_client = {.first_tag = 0, .last_tag = XS_TAG_WINDOW - 1, .receive = receive, .begin = begin, .end = end};
