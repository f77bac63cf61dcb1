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
    const xs_hold hold = xs_lock();
    xs_wake_locked(link);
    xs_unlock(hold);
}

/* clients.c */
void xs_clients_open(void);
/* Detaches all clients, and drops whatever arrives from then on. */
void xs_clients_close(void);
void xs_tell_begin(xs_link *link);
/* Only the first call for a link does anything. */
void xs_tell_end(xs_link *link, xs_status status);

/* aside.c */
/* What the helper has set aside. Only the thread that runs progress uses it. */
extern struct xs_aside {
    struct xs_event *first, *last;
    size_t bytes;
} xs_aside;
void xs_set_aside_message(xs_link *link, uint8_t tag, const void *payload, size_t size);
void xs_set_aside_completion(xs_link *link, xs_request *request, xs_status status);
void xs_set_aside_begin(const xs_client *client, xs_link *link);
void xs_set_aside_end(const xs_client *client, xs_link *link, xs_status status);
/* Makes all those callbacks, and returns their number. */
int xs_catch_up(void);

static inline bool xs_must_set_aside(uint8_t tag)
{
    return xs_engine.helping && !xs_engine.uses_helper[tag];
}

/* helper.c */
void xs_deliver_as_helper(xs_link *link, uint8_t tag, const void *payload, size_t size);
void xs_helper_close(void);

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
/* These are for the helper, which runs a progress of its own between the first two. */
bool xs_claim_progress(void);
void xs_release_progress(void);
/* Returns the first of the links that have begun. The others follow through next_watched. */
xs_link *xs_watched(void);

#endif
