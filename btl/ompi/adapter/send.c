/* Sending. A send is never refused, as ob1 does not always retry an
 * acknowledgement: what finds no room waits in its own endpoint's queue. */
#include "xensock.h"

#include <string.h>

/* Finishes a message whose head is in the ring. */
static inline void commit(xs_endpoint *endpoint, uint8_t tag, char *room, size_t head_size, const void *body,
                          size_t body_size)
{
    const struct xs_writer *w = &endpoint->port->writer;
    if (body != NULL) {
        xs_copy(&endpoint->cache, w, room + head_size, body, body_size);
    }
    xs_expect(&endpoint->cache, w, head_size + body_size);
    xs_port_commit(endpoint->port, tag, head_size + body_size);
}

static __attribute__((noinline)) xs_status send_off_ring(xs_endpoint *endpoint, xs_outgoing *m, bool direct)
{
    xs_port_result result = direct ? xs_socket_send(endpoint, m) : XS_PORT_CALL_GO;
    if (result != XS_PORT_CALL_GO) {
        return result == XS_PORT_OK ? XS_DONE : XS_WAIT;
    }
    return GO(xs_go_send(endpoint->link, m, &endpoint->detour));
}

static xs_status try_send(xs_endpoint *endpoint, xs_outgoing *m)
{
    void *room = NULL;
    bool direct = m->sent == 0 && !m->kept && !endpoint->detour;
    xs_port_result result = direct ? xs_port_reserve(endpoint->port, m->head_size + m->body_size, &room) : XS_PORT_CALL_GO;
    if (result != XS_PORT_OK) {
        return result == XS_PORT_WAIT ? XS_WAIT : send_off_ring(endpoint, m, direct);
    }
    xs_copy(&endpoint->cache, &endpoint->port->writer, room, m->head, m->head_size);
    commit(endpoint, m->tag, room, m->head_size, m->body, m->body_size);
    return XS_DONE;
}

/* A peer that has finalized will receive nothing more, so a send to it is over too. */
static void complete(xs_endpoint *endpoint, xs_frag *frag, xs_status status, bool call_back)
{
    if (status == XS_FAILED && !xs.closing) {
        xs_fail(endpoint);
        /* Under ULFM, ob1 fails a dead peer's requests itself, and ends the job if one is completed after that. */
        call_back &= !endpoint->failed || frag->message.tag < MCA_BTL_TAG_PML || frag->message.tag >= MCA_BTL_TAG_OSC_RDMA;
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
    bool its_turn = endpoint->first == NULL || endpoint->last->message.kept;
    xs_status status = its_turn ? try_send(endpoint, &frag->message) : XS_WAIT;
    /* A failure is told from progress, where ob1 expects it. */
    bool queued = status == XS_WAIT || status == XS_FAILED;
    if (queued) {
        *(endpoint->first == NULL ? &endpoint->first : &endpoint->last->next) = frag;
        endpoint->last = frag;
    }
    xs_rouse(endpoint);
    OPAL_THREAD_UNLOCK(&xs.lock);

    if (queued) {
        return 0;
    }
    complete(endpoint, frag, status, descriptor->des_flags & MCA_BTL_DES_SEND_ALWAYS_CALLBACK);
    return 1;
}

/* A call of memcpy costs more than ob1's usual header takes to copy. */
static inline void copy_header(char *to, const char *from, size_t size)
{
    if (OPAL_LIKELY(size >= 8 && size <= 16)) {
        memcpy(to, from, 8);
        memcpy(to + size - 8, from + size - 8, 8);
    } else {
        memcpy(to, from, size);
    }
}

__attribute__((flatten))
int xs_sendi(mca_btl_base_module_t *btl, xs_endpoint *endpoint, opal_convertor_t *convertor, void *header,
             size_t header_size, size_t payload_size, uint8_t order, uint32_t flags, mca_btl_base_tag_t tag,
             mca_btl_base_descriptor_t **descriptor)
{
    size_t size = header_size + payload_size;
    void *room = NULL, *payload = NULL;
    /* Without a payload, the convertor may not have been initialised. */
    bool packed = payload_size > 0 && opal_convertor_need_buffers(convertor);
    if (payload_size > 0 && !packed) {
        opal_convertor_get_current_pointer(convertor, &payload);
    }

    OPAL_THREAD_LOCK(&xs.lock);
    bool direct = endpoint->first == NULL && !endpoint->detour;
    xs_port_result result = direct ? xs_port_reserve(endpoint->port, size, &room) : XS_PORT_WAIT;
    bool sent = result == XS_PORT_OK;
    if (OPAL_LIKELY(sent)) {
        copy_header(room, header, header_size);
        if (packed) {
            xs_pack(convertor, (char *) room + header_size, payload_size);
        }
        commit(endpoint, tag, room, header_size, payload, payload_size);
    } else if (result == XS_PORT_CALL_GO && !packed) {
        sent = xs_socket_send(endpoint, &(xs_outgoing){header, payload, header_size, payload_size, 0, tag, false}) == XS_PORT_OK;
    }
    xs_rouse(endpoint);
    OPAL_THREAD_UNLOCK(&xs.lock);

    if (OPAL_LIKELY(sent)) {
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
