/* What the library's files share. It writes and polls rings and sockets itself, and
 * calls Go for everything else (runtime.h). */
#ifndef XENSOCK_ENGINE_H
#define XENSOCK_ENGINE_H

#include "xensock.h"

#include "runtime.h"

/* The most messages taken from one peer, or sent to it, before it is the next one's turn. */
enum { XS_BATCH = 32 };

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
/* These are for progress alone. Those with a result give the number of messages. */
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
