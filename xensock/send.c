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
    __atomic_store_n(&xs_engine.queued, xs_engine.queued + 1, __ATOMIC_RELAXED);
}

static void dequeue(xs_link *link)
{
    __atomic_store_n(&link->first, link->first->next, __ATOMIC_RELAXED);
    __atomic_store_n(&xs_engine.queued, xs_engine.queued - 1, __ATOMIC_RELAXED);
}

/* Sends the request's present message, or queues it. */
static inline xs_status submit(xs_link *link, xs_request *request)
{
    request->next = NULL;
    request->sent = 0;
    request->kept = false;

    const xs_lock_token token = xs_lock();
    /* It is also this request's turn if Go has taken all that are queued before it. */
    bool its_turn = link->first == NULL || link->last->kept;
    xs_status status = its_turn ? advance(link, request) : XS_WAIT;
    /* Go sends what it has kept. The peer knows when a series or a request of the helper's clients is late, and urges. */
    const bool needs_watching =
        status == XS_WAIT && !request->kept && request->refill == NULL && !xs_engine.uses_helper[request->message.tag];
    if (status == XS_WAIT || status == XS_FAILED) {
        enqueue(link, request);
        status = XS_WAIT;
    }
    xs_mark_active_locked(link);
    xs_unlock(token);
    if (XS_UNLIKELY(needs_watching)) {
        xs_helper_watch_queues();
    }
    return status;
}

/* Takes the outcome of a request's message. If that is one of a series, it sends the next ones until one must wait. */
static xs_status go_on(xs_link *link, xs_request *request, xs_status status)
{
    while (status == XS_DONE && request->refill != NULL && request->refill(&link->peer, request)) {
        status = submit(link, request);
    }
    return status;
}

xs_status xs_send(xs_peer *peer, xs_request *request)
{
    request->refill = NULL;
    return submit(xs_link_of(peer), request);
}

xs_status xs_send_series(xs_peer *peer, xs_request *request, bool (*refill)(xs_peer *peer, xs_request *request))
{
    xs_link *link = xs_link_of(peer);
    request->refill = refill;
    return go_on(link, request, submit(link, request));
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
            dequeue(link);
        }
        xs_unlock(token);
        if (status == XS_WAIT) {
            return count;
        }
        status = go_on(link, request, status);
        if (status == XS_WAIT) {
            continue;
        }
        if (XS_UNLIKELY(xs_must_defer(request->message.tag))) {
            xs_defer(&(xs_event){.kind = XS_EVENT_DONE, .link = link, .request = request, .status = status}, NULL);
        } else {
            request->done(&link->peer, request, status);
        }
    }
    return XS_MAX_PER_TURN;
}
