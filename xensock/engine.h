/* What the library's files share. It writes and polls rings and sockets itself, and
 * calls Go for everything else (runtime.h).
 *
 * One thread at a time runs progress. The lock guards sending, the table of links
 * and the list of those that are newly active. No callback is made with it held. */
#ifndef XENSOCK_ENGINE_H
#define XENSOCK_ENGINE_H

#include <pthread.h>

#include "cache.h"
#include "internal/link/port.h"
#include "runtime.h"
#include "xensock.h"

#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

/* The most messages taken from one peer, or sent to it, before it is the next one's turn. */
enum { XS_BATCH = 32 };

/* A link is a peer with the library's state for it. */
typedef struct xs_link {
    xs_peer peer;
    struct xs_port *port;
    xs_request *first, *last; /* sends that wait for room */
    bool via_go;              /* sends must go through Go, which has kept some */
    /* progress.c explains these. */
    bool active, had_traffic, ended;
    struct xs_link *next_active, *next_watched;
    xs_cache cache;
    uintptr_t handle; /* by which Go knows it */
} xs_link;

typedef void xs_receiver(xs_peer *peer, uint8_t tag, const void *payload, size_t size);

extern struct xs_engine {
    xs_link *newly_active; /* which progress has yet to learn of */
    const struct xs_signals *signals;
    const bool *threaded;
    bool under_valgrind;
    pthread_mutex_t lock;
    xs_client *clients;
    xs_receiver *receivers[UINT8_MAX + 1]; /* by tag; none is NULL while the library is open */
} xs_engine;

static inline xs_link *xs_link_of(const xs_peer *peer)
{
    return (xs_link *) peer;
}

static inline void xs_lock(void)
{
    if (UNLIKELY(*xs_engine.threaded)) {
        pthread_mutex_lock(&xs_engine.lock);
    }
}

static inline void xs_unlock(void)
{
    if (UNLIKELY(*xs_engine.threaded)) {
        pthread_mutex_unlock(&xs_engine.lock);
    }
}

/* Has progress attend to a link. The caller holds the lock. */
static inline void xs_wake_locked(xs_link *link)
{
    __atomic_store_n(&link->had_traffic, true, __ATOMIC_RELAXED);
    if (UNLIKELY(!link->active)) {
        __atomic_store_n(&link->active, true, __ATOMIC_RELAXED);
        link->next_active = xs_engine.newly_active;
        __atomic_store_n(&xs_engine.newly_active, link, __ATOMIC_RELAXED);
    }
}

static inline void xs_wake(xs_link *link)
{
    xs_lock();
    xs_wake_locked(link);
    xs_unlock();
}

/* clients.c */
void xs_clients_open(void);
/* Detaches all clients, and drops whatever arrives from then on. */
void xs_clients_close(void);
void xs_tell_begin(xs_link *link);
/* Only the first call for a link does anything. */
void xs_tell_end(xs_link *link, xs_status status);

/* peer.c */
void xs_admit_arrivals(void);
void xs_links_close(void);

/* send.c */
/* Sends from the queue, and returns the number of messages. */
int xs_flush(xs_link *link);

/* socket.c */
xs_port_result xs_socket_send(xs_link *link, const xs_message *message);
/* The others are for progress alone. Those with a result give the number of messages. */
void xs_socket_note(xs_link *link);
int xs_socket_receive(xs_link *link);
int xs_sockets_poll(void);
void xs_sockets_close(void);

static inline bool xs_socket_is_lent(const xs_link *link)
{
    return __atomic_load_n(&link->port->lease.in, __ATOMIC_RELAXED) == XS_LEASE_LENT;
}

/* progress.c */
void xs_watch(xs_link *link);
void xs_watch_none(void);
void xs_finish_sends(void);

#endif
