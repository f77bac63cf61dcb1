/* Links on TCP. Go lends their sockets to C, so that the rank's own thread reads and writes them. */
#include "engine.h"

#include <stdlib.h>
#include <sys/epoll.h>

#include "internal/link/fastpath/lease.h"

/* The thread that runs progress owns these. */
static struct xs_sockets *sockets;
static uint64_t taken_until;    /* when Go will be serving the sockets again after a sleep, or 0 if it is */
static xs_link_table by_socket; /* the link that was last lent each descriptor */

static void spill(void *link, uint64_t unsent)
{
    GO(spill, ((xs_link *) link)->handle, unsent);
}

static void deliver(void *link, uint8_t tag, const void *payload, size_t size)
{
    xs_deliver(link, tag, payload, size);
}

static const xs_lease_callbacks lease_callbacks = {spill, deliver};

xs_fast_result xs_socket_send(xs_link *link, const xs_message *message)
{
    const struct iovec head = {(void *) message->head, message->head_size};
    const struct iovec body = {(void *) message->body, message->body_size};
    return xs_lease_send(&link->fast->lease, message->tag, head, body, &lease_callbacks, link);
}

/* A link gets another descriptor with each new connection, and its old one may go to another link. */
static int socket_of(const xs_link *link)
{
    return (int) __atomic_load_n(&link->fast->lease.socket, __ATOMIC_RELAXED);
}

void xs_socket_register(xs_link *link)
{
    if (xs_socket_is_lent(link)) {
        xs_mark_defined(link->fast->lease.input, link->fast->lease.room);
        xs_table_set(&by_socket, (size_t) socket_of(link), link);
    }
}

int xs_socket_receive(xs_link *link)
{
    int count = 0;
    if (xs_lease_receive(&link->fast->lease, &lease_callbacks, link, &count) == XS_FAST_CALL_GO) {
        GO(serve, link->handle);
        count += xs_receive_via_go(link);
    }
    return count;
}

/* Go's own thread then stands by, for up to XS_STAND_BY_NS twice over. */
static void tell_go_of_polling(void)
{
    if (sockets == NULL) {
        sockets = GO(sockets);
        xs_mark_defined(sockets, sizeof *sockets);
    }
    __atomic_store_n(&sockets->polled, 1, __ATOMIC_RELAXED);
}

static int serve_ready_sockets(void)
{
    struct epoll_event events[XS_MAX_PER_TURN];
    int ready = epoll_wait((int) sockets->epoll, events, XS_MAX_PER_TURN, 0);
    int count = 0;
    bool for_go = false;
    for (int i = 0; i < ready; i++) {
        xs_link *link = xs_table_get(&by_socket, (size_t) events[i].data.fd);
        if (link != NULL && events[i].events == EPOLLIN && xs_socket_is_lent(link) && socket_of(link) == events[i].data.fd) {
            count += xs_socket_receive(link);
            xs_mark_active(link);
        } else {
            for_go = true;
        }
    }
    if (for_go) {
        GO(poll);
    }
    return count;
}

int xs_sockets_poll(void)
{
    tell_go_of_polling();
    return serve_ready_sockets();
}

int xs_sockets_take_over(void)
{
    tell_go_of_polling();
    taken_until = xs_nanoseconds() + 2 * XS_STAND_BY_NS;
    return (int) sockets->epoll;
}

int xs_sockets_poll_after_sleep(void)
{
    enum { BETWEEN_LOOKS_NS = 50000 };
    static uint64_t last_look;
    if (taken_until == 0) {
        return 0;
    }
    const uint64_t now = xs_nanoseconds();
    if (now - last_look < BETWEEN_LOOKS_NS) {
        return 0;
    }
    last_look = now;
    if (now > taken_until) {
        taken_until = 0;
    }
    return serve_ready_sockets();
}

void xs_socket_forget(const xs_link *link)
{
    for (size_t i = 0; i < by_socket.capacity; i++) {
        if (by_socket.links[i] == link) {
            by_socket.links[i] = NULL;
        }
    }
}

void xs_sockets_close(void)
{
    free(by_socket.links);
    by_socket = (xs_link_table){0};
    sockets = NULL;
    taken_until = 0;
}
