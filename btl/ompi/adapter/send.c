/* Sending. A send is never refused, as ob1 does not always retry an
 * acknowledgement: what finds no room waits in its own endpoint's queue. */
#include "xensock.h"

#include <string.h>

/* Returns room for a whole message, inside the gate, or NULL if this is a case for Go. */
static inline unsigned char *reserve(struct xs_port *port, size_t size)
{
    void *room;
    if (OPAL_UNLIKELY(!xs_gate_enter(&port->out))) {
        return NULL;
    }
    if (OPAL_UNLIKELY(xs_writer_reserve(&port->writer, size, &room) != XS_RING_OK)) {
        xs_gate_leave(&port->out);
        return NULL;
    }
    return room;
}

static inline void commit(struct xs_port *port, uint8_t tag, size_t size)
{
    xs_writer_commit(&port->writer, tag, 0, size);
    xs_gate_leave(&port->out);
}

static xs_status try_send(xs_endpoint *endpoint, xs_outgoing *m)
{
    unsigned char *room = m->sent == 0 ? reserve(endpoint->port, m->head_size + m->body_size) : NULL;
    if (room == NULL) {
        return xs_go_send(endpoint->link, m);
    }
    memcpy(room, m->head, m->head_size);
    if (m->body_size > 0) {
        memcpy(room + m->head_size, m->body, m->body_size);
    }
    commit(endpoint->port, m->tag, m->head_size + m->body_size);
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
        frag->base.des_cbfunc(endpoint->module, endpoint, &frag->base, OPAL_SUCCESS);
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
    if (status == XS_WAIT) {
        *(endpoint->first == NULL ? &endpoint->first : &endpoint->last->next) = frag;
        endpoint->last = frag;
    }
    OPAL_THREAD_UNLOCK(&xs.lock);

    if (status == XS_WAIT) {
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
    OPAL_THREAD_LOCK(&xs.lock);
    unsigned char *room = endpoint->first == NULL ? reserve(endpoint->port, size) : NULL;
    if (OPAL_LIKELY(room != NULL)) {
        memcpy(room, header, header_size);
        /* Without a payload, the convertor may not have been initialised. */
        if (payload_size > 0 && opal_convertor_need_buffers(convertor)) {
            xs_pack(convertor, room + header_size, payload_size);
        } else if (payload_size > 0) {
            void *payload;
            opal_convertor_get_current_pointer(convertor, &payload);
            memcpy(room + header_size, payload, payload_size);
        }
        commit(endpoint->port, tag, size);
    }
    OPAL_THREAD_UNLOCK(&xs.lock);

    if (OPAL_LIKELY(room != NULL)) {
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
    for (; count < 32; count++) {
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
