/* Sending. A send is never refused, as ob1 does not always retry an acknowledgement. */
#include "transfer.h"
#include "ulfm.h"

/* A peer that has finalized will receive nothing more, so a send to it is over too. */
static void complete(xs_endpoint *endpoint, xs_frag *frag, xs_status status, bool call_back)
{
    bool ours = frag->base.des_flags & MCA_BTL_DES_FLAGS_BTL_OWNERSHIP; /* the callback may free it otherwise */
    if (status == XS_FAILED && !xs_component.closing) {
        xs_fail(endpoint);
        const uint8_t tag = frag->request.message.tag;
        const bool is_ob1s = tag >= MCA_BTL_TAG_PML && tag < MCA_BTL_TAG_OSC_RDMA;
        if (is_ob1s && endpoint->failed) {
            xs_ulfm_fail_frag(endpoint, frag);
            call_back = false;
        }
    }
    if (call_back && frag->base.des_cbfunc != NULL && !xs_component.closing) {
        const int rc = status == XS_FAILED ? OPAL_ERR_UNREACH : OPAL_SUCCESS;
        frag->base.des_cbfunc(endpoint->module, endpoint, &frag->base, rc);
    }
    if (ours) {
        xs_free(endpoint->module, &frag->base);
    }
}

static void complete_queued(xs_peer *peer, xs_request *request, xs_status status)
{
    xs_frag *frag = (xs_frag *) ((char *) request - offsetof(xs_frag, request));
    complete(peer->context, frag, status, true);
}

/* As Open MPI expects, this returns 1 if the fragment has gone, and 0 if it is queued. */
int xs_send_frag(mca_btl_base_module_t *btl, xs_endpoint *endpoint, mca_btl_base_descriptor_t *descriptor,
                 mca_btl_base_tag_t tag)
{
    xs_frag *frag = (xs_frag *) descriptor;
    frag->request.done = complete_queued;
    frag->request.message = (xs_message){
        .head = frag->segments[0].seg_addr.pval,
        .head_size = frag->segments[0].seg_len,
        .body = frag->segments[1].seg_addr.pval,
        .body_size = frag->segments[1].seg_len,
        .tag = tag,
    };
    if (OPAL_UNLIKELY(XS_FAULT_TOLERANT)) {
        xs_ulfm_note(frag);
    }
    if (tag == XS_OB1_RENDEZVOUS || tag == XS_OB1_GET_RENDEZVOUS || tag == XS_OB1_EXTENDED) {
        xs_transfer_announce(endpoint, frag);
    } else if (tag == XS_OB1_ACK) {
        xs_transfer_expect(endpoint, frag);
    }
    xs_status status = frag->transfer != NULL ? xs_transfer_send(frag) : xs_send(xs_peer_of(endpoint), &frag->request);
    if (status == XS_WAIT) {
        return 0;
    }
    complete(endpoint, frag, status, descriptor->des_flags & MCA_BTL_DES_SEND_ALWAYS_CALLBACK);
    return 1;
}

static void pack(void *to, const void *convertor, size_t size)
{
    xs_pack((opal_convertor_t *) convertor, to, size);
}

__attribute__((flatten))
int xs_sendi(mca_btl_base_module_t *btl, xs_endpoint *endpoint, opal_convertor_t *convertor, void *header,
             size_t header_size, size_t payload_size, uint8_t order, uint32_t flags, mca_btl_base_tag_t tag,
             mca_btl_base_descriptor_t **descriptor)
{
    xs_peer *peer = xs_peer_of(endpoint);
    bool sent;
    /* Without a payload, the convertor may not have been initialised. */
    if (OPAL_UNLIKELY(payload_size > 0 && xs_must_pack(convertor))) {
        sent = xs_try_pack(peer, &(xs_message){header, convertor, header_size, payload_size, tag}, pack);
    } else {
        void *payload = NULL;
        if (payload_size > 0) {
            opal_convertor_get_current_pointer(convertor, &payload);
        }
        sent = xs_try_send(peer, &(xs_message){header, payload, header_size, payload_size, tag});
    }
    if (OPAL_LIKELY(sent)) {
        return OPAL_SUCCESS;
    }
    /* ob1 fills this in and calls xs_send_frag. It would not ask for one itself. */
    if (descriptor != NULL) {
        *descriptor = xs_alloc(btl, endpoint, order, header_size + payload_size, flags);
    }
    return OPAL_ERR_OUT_OF_RESOURCE;
}
