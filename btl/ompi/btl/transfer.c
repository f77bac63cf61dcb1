/* A transfer is announced with its message's first fragment. Two more things then happen, in either order:
 *
 *   - ob1 hands over one fragment for all the rest, which takes the transfer out of the table.
 *   - Its pieces go. They begin with that fragment, or earlier if the helper has seen the acknowledgement.
 *
 * The second of the two completes the fragment. The helper is retained until the pieces have gone. It uses only the
 * transfer and the program's buffer. */
#include "transfer.h"

#include <sys/param.h>

#include "ompi/mca/bml/bml.h"
#include "ompi/mca/pml/base/pml_base_recvreq.h"
#include "ompi/mca/pml/base/pml_base_sendreq.h"

typedef struct xs_transfer {
    /* These never change. */
    uint64_t send_request; /* the address of ob1's request, which is only a name here */
    xs_peer *peer;
    const char *message;
    size_t start, end; /* offsets in the message */
    size_t piece_on_ring, piece_on_tcp;
    /* The lock guards these. */
    struct xs_transfer *next;
    bool is_abandoned; /* ob1's fragment will never come */
    enum { ANNOUNCED, SENDING, SENT } state;
    xs_status outcome; /* once it is sent */
    xs_frag *frag;     /* ob1's, if that has come */
    /* Whoever sends the pieces owns these. */
    xs_request request;
    xs_ob1_part_header header;
} transfer;

enum {
    TABLE_BITS = 10,
    MIN_HALF = 4096 /* a shorter piece would not repay its own cost */
};

/* Taken through the library's gate. Nothing is sent or called back under it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* Chains of the transfers whose fragment has yet to come, by a hash of their requests' addresses. */
static transfer *table[1 << TABLE_BITS];

static xs_lock_token lock_transfers(void)
{
    return xs_enter(xs_library_gate(), &lock);
}

static void unlock_transfers(xs_lock_token token)
{
    xs_leave(xs_library_gate(), &lock, token);
}

/* Returns where the table has a request's transfer, or would have it. The caller holds the lock. */
static transfer **place_of(uint64_t send_request)
{
    const uint64_t golden_ratio = UINT64_C(0x9e3779b97f4a7c15);
    transfer **place = &table[send_request * golden_ratio >> (64 - TABLE_BITS)];
    while (*place != NULL && (*place)->send_request != send_request) {
        place = &(*place)->next;
    }
    return place;
}

/* The caller holds the lock. */
static transfer *take_from_table(transfer **place)
{
    transfer *t = *place;
    *place = t->next;
    return t;
}

/* Forgets a transfer whose fragment will never come. The caller holds the lock. */
static void abandon(transfer **place)
{
    transfer *t = take_from_table(place);
    t->is_abandoned = true;
    if (t->state == ANNOUNCED) {
        xs_helper_release();
    }
    if (t->state != SENDING) {
        free(t);
    }
}

/* If several BTLs reach the process, ob1 divides a message among them. */
static bool has_one_btl(const ompi_proc_t *proc)
{
    const mca_bml_base_endpoint_t *routes = proc->proc_endpoints[OMPI_PROC_ENDPOINT_TAG_BML];
    return routes != NULL && routes->btl_send.arr_size == 1;
}

/* Returns how much of its message a first fragment has, or SIZE_MAX unless it is known to be a rendezvous. */
static size_t first_part_size(const xs_message *first)
{
    if (first->tag == XS_OB1_RENDEZVOUS) {
        return first->head_size + first->body_size - XS_OB1_RENDEZVOUS_HEADER_SIZE;
    }
    return first->body_size > 0 ? first->body_size : SIZE_MAX;
}

/* The receiver can copy one piece out of a ring while the next is copied in, so even a short transfer has two. */
static size_t piece_on_ring(size_t length)
{
    /* The far module's size is meant for TCP, but a far peer may turn out to share memory. */
    const size_t longest = xs_component.modules[XS_NEAR].btl_max_send_size - sizeof(xs_ob1_part_header);
    const size_t half = roundup(howmany(length, 2), XS_SLOT_SIZE);
    return MIN(longest, MAX(half, MIN_HALF));
}

/* Returns NULL if ob1 must make the later fragments, or there are none. */
static transfer *make_transfer(xs_endpoint *endpoint, const mca_pml_base_send_request_t *send, size_t start)
{
    const opal_convertor_t *convertor = &send->req_base.req_convertor;
    const mca_btl_base_module_t *module = endpoint->module;
    const bool may_put = module->btl_flags & MCA_BTL_FLAGS_PUT;
    if (start >= send->req_bytes_packed || may_put || xs_must_pack(convertor) || !has_one_btl(send->req_base.req_proc)) {
        return NULL;
    }
    void *message;
    opal_convertor_get_offset_pointer(convertor, 0, &message);
    transfer *t = xs_check_alloc(malloc(sizeof *t));
    *t = (transfer){
        .send_request = (uintptr_t) send,
        .peer = xs_peer_of(endpoint),
        .message = message,
        .start = start,
        .end = send->req_bytes_packed,
        .piece_on_ring = piece_on_ring(send->req_bytes_packed - start),
        .piece_on_tcp = module->btl_max_send_size - sizeof t->header,
    };
    xs_helper_retain();
    return t;
}

void xs_transfer_announce(xs_endpoint *endpoint, const xs_frag *frag)
{
    const mca_pml_base_send_request_t *send = frag->base.des_cbdata;
    if (send == NULL) {
        return;
    }
    transfer *t = make_transfer(endpoint, send, first_part_size(&frag->request.message));
    const xs_lock_token token = lock_transfers();
    transfer **place = place_of((uintptr_t) send);
    /* The request's last send has ended early, as its peer died or its communicator was revoked. */
    if (*place != NULL) {
        abandon(place);
    }
    if (t != NULL) {
        t->next = *place;
        *place = t;
    }
    unlock_transfers(token);
}

void xs_transfer_claim(xs_frag *frag, const opal_convertor_t *convertor)
{
    const uint64_t send_request = (uintptr_t) convertor - offsetof(mca_pml_base_send_request_t, req_base.req_convertor);
    const xs_lock_token token = lock_transfers();
    transfer **place = place_of(send_request);
    if (*place != NULL && convertor->bConverted == (*place)->start) {
        transfer *t = take_from_table(place);
        frag->transfer = t;
        frag->segments[1].seg_len = t->end - t->start;
    }
    unlock_transfers(token);
}

static transfer *transfer_of(xs_request *request)
{
    return (transfer *) ((char *) request - offsetof(transfer, request));
}

/* Moves past the piece that has gone, and returns false if that was the last. */
static bool next_piece(xs_peer *peer, xs_request *request)
{
    transfer *t = transfer_of(request);
    t->header.offset += request->message.body_size;
    const size_t room = xs_is_on_ring(peer) ? t->piece_on_ring : t->piece_on_tcp;
    request->message.body = t->message + t->header.offset;
    request->message.body_size = MIN(room, t->end - t->header.offset);
    return request->message.body_size > 0;
}

/* Records that the pieces have gone, or never will. Returns ob1's fragment if that has come. */
static xs_frag *finish(transfer *t, xs_status outcome)
{
    xs_helper_release();
    const xs_lock_token token = lock_transfers();
    t->state = SENT;
    t->outcome = outcome;
    xs_frag *frag = t->frag;
    if (frag != NULL || t->is_abandoned) {
        free(t);
    }
    unlock_transfers(token);
    return frag;
}

static void finish_queued(xs_peer *peer, xs_request *request, xs_status outcome)
{
    xs_frag *frag = finish(transfer_of(request), outcome);
    if (frag != NULL) {
        frag->request.done(peer, &frag->request, outcome);
    }
}

/* The caller has changed the state to SENDING. The transfer may be gone when this returns. */
static xs_status send_pieces(transfer *t, uint64_t receive_request)
{
    t->header = (xs_ob1_part_header){
        .tag = XS_OB1_LATER_PART, .offset = t->start, .send_request = t->send_request, .receive_request = receive_request};
    t->request.message = (xs_message){.head = &t->header, .head_size = sizeof t->header, .tag = XS_OB1_LATER_PART};
    t->request.done = finish_queued;
    next_piece(t->peer, &t->request);
    const xs_status status = xs_send_series(t->peer, &t->request, next_piece);
    if (status != XS_WAIT) {
        finish(t, status);
    }
    return status;
}

xs_status xs_transfer_send(xs_frag *frag)
{
    xs_ob1_part_header header;
    memcpy(&header, frag->buffer, sizeof header);

    transfer *t = frag->transfer;
    const xs_lock_token token = lock_transfers();
    t->frag = frag;
    const bool must_begin = t->state == ANNOUNCED;
    xs_status status = XS_WAIT;
    if (t->state == SENT) {
        status = t->outcome;
        free(t);
    } else {
        t->state = SENDING;
    }
    unlock_transfers(token);
    return must_begin ? send_pieces(t, header.receive_request) : status;
}

static bool asks_for_the_rest(const xs_ob1_ack *ack)
{
    return ack->flags == XS_OB1_NO_RDMA && ack->receive_request != 0 && ack->size == 0;
}

void xs_transfer_preview(xs_peer *peer, uint8_t tag, const void *payload, size_t size)
{
    xs_ob1_ack ack;
    if (tag != XS_OB1_ACK || size != sizeof ack) {
        return;
    }
    memcpy(&ack, payload, sizeof ack);

    const xs_lock_token token = lock_transfers();
    transfer *t = *place_of(ack.send_request);
    const bool must_begin = t != NULL && t->peer == peer && t->state == ANNOUNCED && ack.offset == t->start && asks_for_the_rest(&ack);
    if (must_begin) {
        t->state = SENDING;
    }
    unlock_transfers(token);
    if (must_begin) {
        send_pieces(t, ack.receive_request);
    }
}

void xs_transfers_close(void)
{
    for (size_t i = 0; i < 1 << TABLE_BITS; i++) {
        while (table[i] != NULL) {
            abandon(&table[i]);
        }
    }
}

void xs_transfer_expect(xs_endpoint *endpoint, const xs_frag *frag)
{
    xs_ob1_ack ack;
    memcpy(&ack, frag->buffer, sizeof ack);
    const mca_pml_base_recv_request_t *receive = (void *) (uintptr_t) ack.receive_request;
    if (asks_for_the_rest(&ack) && has_one_btl(receive->req_base.req_proc)) {
        xs_expect(xs_peer_of(endpoint), receive->req_bytes_packed - ack.offset);
    }
}
