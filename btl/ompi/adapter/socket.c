/* Peers on TCP. The rank's own thread reads and writes their sockets. */
#include "receive.h"

#include <sys/epoll.h>

#include "internal/link/lease.h"

static struct xs_sockets *sockets;
/* Who was last lent each descriptor. */
static xs_endpoint **by_socket;
static size_t by_socket_size;

static void spill(void *endpoint, const struct iovec *parts)
{
    GO(xs_go_spill(((xs_endpoint *) endpoint)->link, (struct iovec *) parts));
}

static void deliver(void *endpoint, uint8_t tag, const void *payload, size_t size)
{
    xs_deliver(endpoint, tag, payload, size);
}

static const xs_lessee lessee = {spill, deliver};

xs_port_result xs_socket_send(xs_endpoint *endpoint, const xs_outgoing *m)
{
    return xs_lease_send(&endpoint->port->lease, m->tag, (struct iovec){m->head, m->head_size},
                         (struct iovec){m->body, m->body_size}, &lessee, endpoint);
}

void xs_socket_note(xs_endpoint *endpoint)
{
    if (!xs_socket_is_lent(endpoint)) {
        return;
    }
    size_t socket = endpoint->port->lease.socket;
    if (socket >= by_socket_size) {
        size_t size = 2 * (socket + 1);
        xs_endpoint **larger = realloc(by_socket, size * sizeof *larger);
        if (larger == NULL) {
            return; /* Go reads it instead */
        }
        memset(larger + by_socket_size, 0, (size - by_socket_size) * sizeof *larger);
        by_socket = larger;
        by_socket_size = size;
    }
    by_socket[socket] = endpoint;
}

int xs_socket_receive(xs_endpoint *endpoint)
{
    int count = 0;
    if (xs_lease_receive(&endpoint->port->lease, &lessee, endpoint, &count) == XS_PORT_CALL_GO) {
        GO(xs_go_serve(endpoint->link));
        count += xs_receive_through_go(endpoint);
    }
    return count;
}

int xs_sockets_poll(void)
{
    if (sockets == NULL) {
        sockets = GO(xs_go_sockets());
    }
    __atomic_store_n(&sockets->polled, 1, __ATOMIC_RELAXED);
    struct epoll_event events[XS_BATCH];
    int ready = epoll_wait((int) sockets->epoll, events, XS_BATCH, 0), count = 0;
    bool for_go = false;
    for (int i = 0; i < ready; i++) {
        size_t socket = (size_t) events[i].data.fd;
        xs_endpoint *endpoint = socket < by_socket_size ? by_socket[socket] : NULL;
        if (endpoint != NULL && events[i].events == EPOLLIN && xs_socket_is_lent(endpoint)) {
            count += xs_socket_receive(endpoint);
            OPAL_THREAD_SCOPED_LOCK(&xs.lock, xs_rouse(endpoint));
        } else {
            for_go = true;
        }
    }
    if (for_go) {
        GO(xs_go_poll());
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
