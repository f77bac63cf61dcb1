/* Hands what libxensock receives to Open MPI. */
#include "transfer.h"
#include "ulfm.h"

#include "opal/runtime/opal_progress.h"

#if BTL_VERSION == 310

static inline void dispatch(xs_endpoint *endpoint, uint8_t tag, mca_btl_base_segment_t *segment)
{
    const mca_btl_active_message_callback_t *handler = &mca_btl_base_active_message_trigger[tag];
    mca_btl_base_descriptor_t descriptor; /* callbacks read only these two fields */
    descriptor.des_segments = segment;
    descriptor.des_segment_count = 1;
    handler->cbfunc(endpoint->module, tag, &descriptor, handler->cbdata);
}

#else

/* Some of Open MPI 5's callbacks write into the message, as ob1 does for a session's communicator. A peer's
 * ring may be mapped read-only, so all get a copy but for ob1's first nine, from a match to a FIN. */
static inline void dispatch(xs_endpoint *endpoint, uint8_t tag, mca_btl_base_segment_t *segment)
{
    const mca_btl_active_message_callback_t *handler = &mca_btl_base_active_message_trigger[tag];
    const mca_btl_base_receive_descriptor_t descriptor = {
        .endpoint = endpoint, .des_segments = segment, .des_segment_count = 1, .tag = tag, .cbdata = handler->cbdata};
    if (OPAL_LIKELY(tag > MCA_BTL_TAG_PML && tag <= MCA_BTL_TAG_PML + 9)) {
        handler->cbfunc(endpoint->module, &descriptor);
        return;
    }
    char *copy = xs_check_alloc(malloc(segment->seg_len + 1));
    memcpy(copy, segment->seg_addr.pval, segment->seg_len);
    segment->seg_addr.pval = copy;
    handler->cbfunc(endpoint->module, &descriptor);
    free(copy);
}

#endif

static __attribute__((cold, noinline)) void reject_unknown_tag(xs_endpoint *endpoint, uint8_t tag)
{
    xs_print("xensock: rank %u sent a message with tag %u, which nothing here receives; "
             "do all ranks run the same Open MPI?\n", endpoint->name.vpid, tag);
    xs_fail(endpoint);
}

static void receive(xs_peer *peer, uint8_t tag, const void *payload, size_t size)
{
    xs_endpoint *endpoint = peer->context;
    if (OPAL_UNLIKELY(mca_btl_base_active_message_trigger[tag].cbfunc == NULL)) {
        reject_unknown_tag(endpoint, tag);
        return;
    }
    if (OPAL_UNLIKELY(tag == XS_OB1_LATER_PART)) {
        xs_count_arrival(peer, size - sizeof(xs_ob1_part_header));
    }
    mca_btl_base_segment_t segment = {.seg_addr.pval = (void *) payload, .seg_len = size};
    dispatch(endpoint, tag, &segment);
}

static void begin(xs_peer *peer)
{
    xs_endpoint_of_peer(peer);
    /* Until a peer is added, Open MPI calls progress only one time in eight. */
    opal_progress_register(xs_btl_progress);
}

static void end(xs_peer *peer, xs_status status)
{
    if (status == XS_FAILED) {
        xs_fail(peer->context);
        xs_ulfm_free_buffers(peer->context);
    }
}

xs_client xs_btl_client = {
    .last_tag = XS_TAG_COLLECTIVE - 1, .receive = receive, .begin = begin, .end = end, .preview = xs_transfer_preview};
