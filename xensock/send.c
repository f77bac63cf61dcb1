/* Sending. What finds no room waits in its own link's queue, so that one slow peer holds up no other. */
#include "engine.h"

/* Sends as much of a request as there is room for. The caller holds the lock. */
static __attribute__((flatten)) xs_status advance(xs_link *link, xs_request *request)
{
    bool direct = request->sent == 0 && !request->kept && !link->via_go;
    xs_fast_result result = direct ? xs_write_directly(link, &request->message) : XS_FAST_CALL_GO;
    if (XS_UNLIKELY(result == XS_FAST_CALL_GO)) {
        return GO(send, link->handle, request, &link->via_go);
    }
    return result == XS_FAST_OK ? XS_DONE : XS_WAIT;
}

static void enqueue(xs_link *link, xs_request *request)
{
    if (link->first == NULL) {
        __atomic_store_n(&link->first, request, __ATOMIC_RELAXED);
    } else {
        link->last->next = request;
    }
    link->last = request;
    xs_stir();
}

xs_status xs_send(xs_peer *peer, xs_request *request)
{
    xs_link *link = xs_link_of(peer);
    request->next = NULL;
    request->sent = 0;
    request->kept = false;

    const xs_lock_token token = xs_lock();
    /* It is also this request's turn if Go has taken all that are queued before it. */
    bool its_turn = link->first == NULL || link->last->kept;
    xs_status status = its_turn ? advance(link, request) : XS_WAIT;
    if (status == XS_WAIT || status == XS_FAILED) {
        enqueue(link, request);
        status = XS_WAIT;
    }
    xs_mark_active_locked(link);
    xs_unlock(token);
    return status;
}

bool xs_try_pack(xs_peer *peer, const xs_message *message, void (*pack)(void *to, const void *source, size_t size))
{
    xs_link *link = xs_link_of(peer);
    void *room = NULL;
    const xs_lock_token token = xs_lock();
    bool sent = xs_may_send_now(link) && xs_fast_reserve(link->fast, xs_size_of(message), &room) == XS_FAST_OK;
    if (sent) {
        xs_copy_head(link, room, message);
        pack((char *) room + message->head_size, message->body, message->body_size);
        xs_commit(link, room, message);
    }
    xs_mark_active_locked(link);
    xs_unlock(token);
    return sent;
}

/* A completion may queue more, so there is a limit, for the sake of the other peers. */
int xs_send_queued(xs_link *link)
{
    for (int count = 0; count < XS_MAX_PER_TURN; count++) {
        const xs_lock_token token = xs_lock();
        xs_request *request = link->first;
        xs_status status = request != NULL ? advance(link, request) : XS_WAIT;
        if (status != XS_WAIT) {
            __atomic_store_n(&link->first, request->next, __ATOMIC_RELAXED);
        }
        xs_unlock(token);
        if (status == XS_WAIT) {
            return count;
        }
        if (XS_UNLIKELY(xs_must_defer(request->message.tag))) {
            xs_defer(&(xs_event){.kind = XS_EVENT_DONE, .link = link, .request = request, .status = status}, NULL);
        } else {
            request->done(&link->peer, request, status);
        }
    }
    return XS_MAX_PER_TURN;
}
