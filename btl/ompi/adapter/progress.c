/* The loop over the peers, whose cost follows those that are talking.
 *
 *     unwatched --its link begins--> lively <--> quiet --its link ends--> unwatched
 *
 * A lively peer is looked at in every call. It turns quiet after a whole period
 * of silence, and lively again with a message either way. Quiet peers take turns,
 * the more in one call the longer ago the last call was. So a program that
 * seldom calls MPI still sees them all each time. */
#include "receive.h"

#include <sched.h>

enum {
    PERIOD = 4096,                /* calls */
    TICKS_FOR_A_LOOK = 512,       /* at one more quiet peer */
    TICKS_FOR_SOCKETS = 64 * 1024 /* between two looks at all sockets */
};

static struct {
    xs_endpoint *lively;
    xs_endpoint *watched, **turn; /* the lively among them too; and whose turn is next */
    size_t watching;
    bool some_quiet; /* false only if none is */
    uint32_t calls;
    uint64_t quiet_seen, sockets_seen;
} peers;

void xs_watch(xs_endpoint *endpoint)
{
    peers.turn = &peers.watched;
    endpoint->next_watched = peers.watched;
    peers.watched = endpoint;
    peers.watching++;
    OPAL_THREAD_SCOPED_LOCK(&xs.lock, xs_rouse(endpoint));
}

void xs_watch_none(void)
{
    memset(&peers, 0, sizeof peers);
    xs.roused = NULL;
    xs_sockets_close();
}

static __attribute__((noinline)) void admit_roused(void)
{
    OPAL_THREAD_LOCK(&xs.lock);
    while (xs.roused != NULL) {
        xs_endpoint *endpoint = xs.roused;
        __atomic_store_n(&xs.roused, endpoint->next_lively, __ATOMIC_RELAXED);
        endpoint->next_lively = peers.lively;
        peers.lively = endpoint;
    }
    OPAL_THREAD_UNLOCK(&xs.lock);
}

static __attribute__((noinline)) void end_period(void)
{
    OPAL_THREAD_LOCK(&xs.lock);
    for (xs_endpoint **at = &peers.lively, *endpoint; (endpoint = *at) != NULL;) {
        if (endpoint->stirred || endpoint->first != NULL) {
            endpoint->stirred = false;
            at = &endpoint->next_lively;
        } else {
            endpoint->lively = false;
            *at = endpoint->next_lively;
        }
    }
    peers.some_quiet = false;
    for (xs_endpoint *endpoint = peers.watched; endpoint != NULL && !peers.some_quiet; endpoint = endpoint->next_watched) {
        peers.some_quiet = !endpoint->lively;
    }
    OPAL_THREAD_UNLOCK(&xs.lock);
}

static __attribute__((noinline)) int look_at_quiet(size_t looks)
{
    int count = 0;
    for (; looks > 0 && peers.watched != NULL; looks--) {
        if (*peers.turn == NULL) {
            peers.turn = &peers.watched;
        }
        xs_endpoint *endpoint = *peers.turn;
        if (endpoint->ended) {
            *peers.turn = endpoint->next_watched;
            peers.watching--;
            continue;
        }
        peers.turn = &endpoint->next_watched;
        int received = __atomic_load_n(&endpoint->lively, __ATOMIC_RELAXED) ? 0 : xs_receive(endpoint);
        if (received > 0) {
            OPAL_THREAD_SCOPED_LOCK(&xs.lock, xs_rouse(endpoint));
            count += received;
        }
    }
    return count;
}

/* Reading one socket is quicker than asking which are ready, and then reading it. */
static __attribute__((noinline)) int visit_sockets(uint64_t now)
{
    xs_endpoint *only = NULL;
    int lively = 0;
    for (xs_endpoint *endpoint = peers.lively; endpoint != NULL && lively < 2; endpoint = endpoint->next_lively) {
        if (!__atomic_load_n(&endpoint->port->in.open, __ATOMIC_RELAXED)) {
            only = endpoint;
            lively++;
        }
    }
    if (peers.lively == NULL || lively > 1 || (only != NULL && !xs_socket_is_lent(only)) ||
        now - peers.sockets_seen > TICKS_FOR_SOCKETS) {
        peers.sockets_seen = now;
        return xs_sockets_poll();
    }
    int count = only != NULL ? xs_socket_receive(only) : 0;
    if (count > 0) {
        __atomic_store_n(&only->stirred, true, __ATOMIC_RELAXED);
    }
    return count;
}

static inline int visit_quiet(uint64_t now)
{
    uint64_t looks = peers.lively == NULL ? peers.watching : 1 + (now - peers.quiet_seen) / TICKS_FOR_A_LOOK;
    peers.quiet_seen = now;
    return look_at_quiet(looks < peers.watching ? looks : peers.watching);
}

static inline int visit_lively(void)
{
    int count = 0;
    uint32_t switching = 0;
    for (xs_endpoint *endpoint = peers.lively; endpoint != NULL; endpoint = endpoint->next_lively) {
        __atomic_store_n(&endpoint->cache.burst, 0, __ATOMIC_RELAXED);
        int done = xs_receive(endpoint);
        if (OPAL_UNLIKELY(__atomic_load_n(&endpoint->first, __ATOMIC_RELAXED) != NULL)) {
            done += xs_flush(endpoint);
        }
        if (done > 0) {
            __atomic_store_n(&endpoint->stirred, true, __ATOMIC_RELAXED);
            count += done;
        } else {
            xs_prepare(&endpoint->cache);
            switching |= __atomic_load_n(&endpoint->port->switching, __ATOMIC_RELAXED);
        }
    }
    /* A pinned rank's threads share its core, and each step of a switch would wait out a time slice. */
    if (OPAL_UNLIKELY(switching) && count == 0) {
        sched_yield();
    }
    return count;
}

__attribute__((flatten))
int xs_progress(void)
{
    /* Keeps out other threads, and a callback that calls progress. */
    static opal_atomic_int32_t running;
    if (OPAL_THREAD_SWAP_32(&running, 1) != 0) {
        return 0;
    }
    if (OPAL_UNLIKELY(__atomic_load_n(&xs.signals->arrivals, __ATOMIC_RELAXED))) {
        xs_activate_arrivals();
    }
    if (OPAL_UNLIKELY(__atomic_load_n(&xs.roused, __ATOMIC_RELAXED) != NULL)) {
        admit_roused();
    }
    int count = visit_lively();
    /* A message that has just come is not kept waiting, most times. */
    bool thorough = ++peers.calls % 4 == 0;
    bool on_tcp = __atomic_load_n(&xs.signals->sockets, __ATOMIC_RELAXED) != 0;
    if ((on_tcp || peers.some_quiet) && (thorough || count == 0)) {
        uint64_t now = xs_ticks();
        count += on_tcp ? visit_sockets(now) : 0;
        count += peers.some_quiet && (thorough || count == 0) ? visit_quiet(now) : 0;
    }
    if (OPAL_UNLIKELY(peers.calls % PERIOD == 0)) {
        end_period();
    }
    __atomic_store_n(&running, 0, __ATOMIC_RELEASE);
    return count;
}

/* Sends whose requests were freed may still be queued at the end. What arrives
 * meanwhile is dropped, so that two ranks cannot wait for each other's room. */
void xs_finish_sends(void)
{
    for (bool queued = true; queued; sched_yield()) {
        xs_progress();
        queued = xs.roused != NULL;
        for (xs_endpoint *endpoint = peers.lively; endpoint != NULL; endpoint = endpoint->next_lively) {
            queued = queued || endpoint->first != NULL;
        }
    }
}
