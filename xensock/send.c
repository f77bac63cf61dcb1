/* Sending. What finds no room waits in its own link's queue, so that one slow peer holds up no other. */
#include "engine.h"

static inline size_t size_of(const xs_message *message)
{
    return message->head_size + message->body_size;
}

/* A call of memcpy costs more than a usual head takes to copy. */
static inline void copy_head(xs_link *link, char *to, const xs_message *message)
{
    const char *from = message->head;
    size_t size = message->head_size;
    if (LIKELY(size >= 8 && size <= 16)) {
        memcpy(to, from, 8);
        memcpy(to + size - 8, from + size - 8, 8);
    } else if (size > 0) {
        xs_copy(&link->cache, &link->port->writer, to, from, size);
    }
}

static inline void commit(xs_link *link, void *room, const xs_message *message)
{
    /* A message may have padding that was never set, and on its next lap the writer looks at what lies here. */
    if (UNLIKELY(xs_engine.under_valgrind)) {
        xs_mark_defined(room, size_of(message));
    }
    xs_expect(&link->cache, &link->port->writer, size_of(message));
    xs_port_commit(link->port, message->tag, size_of(message));
}

static inline xs_port_result write_to_ring(xs_link *link, const xs_message *message)
{
    void *room = NULL;
    xs_port_result result = xs_port_reserve(link->port, size_of(message), &room);
    if (UNLIKELY(result != XS_PORT_OK)) {
        return result;
    }
    copy_head(link, room, message);
    if (message->body_size > 0) {
        xs_copy(&link->cache, &link->port->writer, (char *) room + message->head_size, message->body, message->body_size);
    }
    commit(link, room, message);
    return XS_PORT_OK;
}

/* Sends a whole message without Go, or nothing. */
static inline xs_port_result write_directly(xs_link *link, const xs_message *message)
{
    xs_port_result result = write_to_ring(link, message);
    if (UNLIKELY(result == XS_PORT_CALL_GO)) {
        result = xs_socket_send(link, message);
    }
    return result;
}

static xs_status advance(xs_link *link, xs_request *request)
{
    bool direct = request->sent == 0 && !request->kept && !link->via_go;
    xs_port_result result = direct ? write_directly(link, &request->message) : XS_PORT_CALL_GO;
    if (UNLIKELY(result == XS_PORT_CALL_GO)) {
        return GO(send, link->handle, request, &link->via_go);
    }
    return result == XS_PORT_OK ? XS_DONE : XS_WAIT;
}

static void enqueue(xs_link *link, xs_request *request)
{
    if (link->first == NULL) {
        __atomic_store_n(&link->first, request, __ATOMIC_RELAXED);
    } else {
        link->last->next = request;
    }
    link->last = request;
}

xs_status xs_send(xs_peer *peer, xs_request *request)
{
    xs_link *link = xs_link_of(peer);
    request->next = NULL;
    request->sent = 0;
    request->kept = false;

    xs_lock();
    bool its_turn = link->first == NULL || link->last->kept;
    xs_status status = its_turn ? advance(link, request) : XS_WAIT;
    if (status == XS_WAIT || status == XS_FAILED) {
        enqueue(link, request);
        status = XS_WAIT;
    }
    xs_wake_locked(link);
    xs_unlock();
    return status;
}

/* Whether a new message would overtake none. The caller holds the lock. */
static inline bool is_clear(const xs_link *link)
{
    return link->first == NULL && !link->via_go;
}

bool xs_try_send(xs_peer *peer, const xs_message *message)
{
    xs_link *link = xs_link_of(peer);
    xs_lock();
    bool sent = LIKELY(is_clear(link)) && write_directly(link, message) == XS_PORT_OK;
    xs_wake_locked(link);
    xs_unlock();
    return sent;
}

bool xs_try_pack(xs_peer *peer, const xs_message *message, void (*pack)(void *to, const void *source, size_t size))
{
    xs_link *link = xs_link_of(peer);
    void *room = NULL;
    xs_lock();
    bool sent = is_clear(link) && xs_port_reserve(link->port, size_of(message), &room) == XS_PORT_OK;
    if (sent) {
        copy_head(link, room, message);
        pack((char *) room + message->head_size, message->body, message->body_size);
        commit(link, room, message);
    }
    xs_wake_locked(link);
    xs_unlock();
    return sent;
}

/* A completion may queue more, so there is a limit, for the sake of the other peers. */
int xs_flush(xs_link *link)
{
    for (int count = 0; count < XS_BATCH; count++) {
        xs_lock();
        xs_request *request = link->first;
        xs_status status = request != NULL ? advance(link, request) : XS_WAIT;
        if (status != XS_WAIT) {
            __atomic_store_n(&link->first, request->next, __ATOMIC_RELAXED);
        }
        xs_unlock();
        if (status == XS_WAIT) {
            return count;
        }
        request->done(&link->peer, request, status);
    }
    return XS_BATCH;
}
