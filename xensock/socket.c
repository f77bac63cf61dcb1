/* Peers on TCP. The rank's own thread reads and writes their sockets. */
#include "receive.h"

#include <stdlib.h>
#include <sys/epoll.h>

#include "internal/link/lease.h"

static struct xs_sockets *sockets;
/* Who was last lent each descriptor. */
static xs_link **by_socket;
static size_t by_socket_size;

static void spill(void *link, const struct iovec *parts)
{
    GO(spill, ((xs_link *) link)->handle, (struct iovec *) parts);
}

static void deliver(void *link, uint8_t tag, const void *payload, size_t size)
{
    xs_deliver(link, tag, payload, size);
}

static const xs_lessee lessee = {spill, deliver};

xs_port_result xs_socket_send(xs_link *link, const xs_message *message)
{
    const struct iovec head = {(void *) message->head, message->head_size};
    const struct iovec body = {(void *) message->body, message->body_size};
    return xs_lease_send(&link->port->lease, message->tag, head, body, &lessee, link);
}

void xs_socket_note(xs_link *link)
{
    if (!xs_socket_is_lent(link)) {
        return;
    }
    xs_mark_defined(link->port->lease.input, link->port->lease.room);
    size_t socket = link->port->lease.socket;
    if (socket >= by_socket_size) {
        size_t size = 2 * (socket + 1);
        xs_link **larger = realloc(by_socket, size * sizeof *larger);
        if (larger == NULL) {
            return; /* Go reads it instead */
        }
        memset(larger + by_socket_size, 0, (size - by_socket_size) * sizeof *larger);
        by_socket = larger;
        by_socket_size = size;
    }
    by_socket[socket] = link;
}

int xs_socket_receive(xs_link *link)
{
    int count = 0;
    if (xs_lease_receive(&link->port->lease, &lessee, link, &count) == XS_PORT_CALL_GO) {
        GO(serve, link->handle);
        count += xs_receive_through_go(link);
    }
    return count;
}

int xs_sockets_poll(void)
{
    if (sockets == NULL) {
        sockets = GO(sockets);
        xs_mark_defined(sockets, sizeof *sockets);
    }
    __atomic_store_n(&sockets->polled, 1, __ATOMIC_RELAXED);
    struct epoll_event events[XS_BATCH];
    int ready = epoll_wait((int) sockets->epoll, events, XS_BATCH, 0), count = 0;
    bool for_go = false;
    for (int i = 0; i < ready; i++) {
        size_t socket = (size_t) events[i].data.fd;
        xs_link *link = socket < by_socket_size ? by_socket[socket] : NULL;
        if (link != NULL && events[i].events == EPOLLIN && xs_socket_is_lent(link)) {
            count += xs_socket_receive(link);
            xs_wake(link);
        } else {
            for_go = true;
        }
    }
    if (for_go) {
        GO(poll);
    }
    return count;
}

void xs_sockets_close(void)
{
    free(by_socket);
    by_socket = NULL;
    by_socket_size = 0;
    sockets = NULL;
}
