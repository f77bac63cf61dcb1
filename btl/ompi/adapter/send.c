/* Sending. A send is never refused, as ob1 does not always retry an
 * acknowledgement: what finds no room waits in its own endpoint's queue. */
#include "xensock.h"

#include <string.h>

static xs_status try_send(xs_endpoint *endpoint, xs_outgoing *m)
{
    void *room = NULL;
    size_t size = m->head_size + m->body_size;
    xs_port_result result = m->sent == 0 ? xs_port_reserve(endpoint->port, size, &room) : XS_PORT_CALL_GO;
    if (result != XS_PORT_OK) {
        return result == XS_PORT_WAIT ? XS_WAIT : GO(xs_go_send(endpoint->link, m));
    }
    memcpy(room, m->head, m->head_size);
    if (m->body_size > 0) {
        memcpy((char *) room + m->head_size, m->body, m->body_size);
    }
    xs_port_commit(endpoint->port, m->tag, size);
    return XS_DONE;
}

/* A peer that has finalized will receive nothing more, so a send to it is over too. */
static void complete(xs_endpoint *endpoint, xs_frag *frag, xs_status status, bool call_back)
{
    if (status == XS_FAILED && !xs.closing) {
        xs_fail(endpoint);
    }
    bool ours = frag->base.des_flags & MCA_BTL_DES_FLAGS_BTL_OWNERSHIP; /* the callback may free it otherwise */
    if (call_back && frag->base.des_cbfunc != NULL && !xs.closing) {
        frag->base.des_cbfunc(endpoint->module, endpoint, &frag->base, status == XS_FAILED ? OPAL_ERR_UNREACH : OPAL_SUCCESS);
    }
    if (ours) {
        xs_free(endpoint->module, &frag->base);
    }
}

int xs_send(mca_btl_base_module_t *btl, xs_endpoint *endpoint, mca_btl_base_descriptor_t *descriptor,
            mca_btl_base_tag_t tag)
{
    xs_frag *frag = (xs_frag *) descriptor;
    frag->next = NULL;
    frag->message = (xs_outgoing){
        .head = frag->segments[0].seg_addr.pval,
        .head_size = frag->segments[0].seg_len,
        .body = frag->segments[1].seg_addr.pval,
        .body_size = frag->segments[1].seg_len,
        .tag = tag,
    };

    OPAL_THREAD_LOCK(&xs.lock);
    xs_status status = endpoint->first == NULL ? try_send(endpoint, &frag->message) : XS_WAIT;
    /* A failure is told from progress, where ob1 expects it. */
    bool queued = status == XS_WAIT || status == XS_FAILED;
    if (queued) {
        *(endpoint->first == NULL ? &endpoint->first : &endpoint->last->next) = frag;
        endpoint->last = frag;
    }
    OPAL_THREAD_UNLOCK(&xs.lock);

    if (queued) {
        return 0;
    }
    complete(endpoint, frag, status, descriptor->des_flags & MCA_BTL_DES_SEND_ALWAYS_CALLBACK);
    return 1;
}

int xs_sendi(mca_btl_base_module_t *btl, xs_endpoint *endpoint, opal_convertor_t *convertor, void *header,
             size_t header_size, size_t payload_size, uint8_t order, uint32_t flags, mca_btl_base_tag_t tag,
             mca_btl_base_descriptor_t **descriptor)
{
    size_t size = header_size + payload_size;
    void *room = NULL;
    OPAL_THREAD_LOCK(&xs.lock);
    bool fits = endpoint->first == NULL && xs_port_reserve(endpoint->port, size, &room) == XS_PORT_OK;
    if (OPAL_LIKELY(fits)) {
        memcpy(room, header, header_size);
        /* Without a payload, the convertor may not have been initialised. */
        if (payload_size > 0 && opal_convertor_need_buffers(convertor)) {
            xs_pack(convertor, (char *) room + header_size, payload_size);
        } else if (payload_size > 0) {
            void *payload;
            opal_convertor_get_current_pointer(convertor, &payload);
            memcpy((char *) room + header_size, payload, payload_size);
        }
        xs_port_commit(endpoint->port, tag, size);
    }
    OPAL_THREAD_UNLOCK(&xs.lock);

    if (OPAL_LIKELY(fits)) {
        return OPAL_SUCCESS;
    }
    /* ob1 fills this in and calls xs_send. It would not ask for one itself. */
    if (descriptor != NULL) {
        *descriptor = xs_alloc(btl, endpoint, order, size, flags);
    }
    return OPAL_ERR_OUT_OF_RESOURCE;
}

/* Sends from the queue, and returns how many. A completion may queue more, so
 * there is a limit, for the sake of the other peers. */
int xs_flush(xs_endpoint *endpoint)
{
    int count = 0;
    for (; count < XS_BATCH; count++) {
        OPAL_THREAD_LOCK(&xs.lock);
        xs_frag *frag = endpoint->first;
        xs_status status = frag != NULL ? try_send(endpoint, &frag->message) : XS_WAIT;
        if (status != XS_WAIT) {
            endpoint->first = frag->next;
        }
        OPAL_THREAD_UNLOCK(&xs.lock);
        if (status == XS_WAIT) {
            break;
        }
        complete(endpoint, frag, status, true);
    }
    return count;
}
