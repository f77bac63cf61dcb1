/* The polling loop, whose cost depends on the links that have traffic, and not on how many there are.
 *
 *     not polled --it begins--> active <--> idle --it ends--> not polled
 *
 * An active link is polled in every call. It turns idle after a whole period
 * without traffic, and active again with a message either way. Idle links take turns:
 * the longer ago the last call was, the more of them are polled. So a program that
 * seldom calls MPI still polls them all each time. */
#include "engine.h"

#include <sched.h>

enum {
    PERIOD = 4096,                /* calls */
    TICKS_PER_IDLE_LINK = 512,    /* for each so many that have passed, one more idle link is polled */
    TICKS_FOR_SOCKETS = 64 * 1024 /* between two polls of all sockets */
};

/* The thread that runs progress owns this. */
static struct {
    xs_link *active;
    xs_link *watched; /* all polled links, active or idle */
    xs_link **turn;   /* the place in that list where polling of idle links goes on */
    size_t watching;  /* the length of that list */
    bool some_idle;   /* it may be true though none is */
    uint32_t calls;
    uint64_t idle_seen, sockets_seen; /* when each kind was last polled, in ticks */
} peers;

void xs_watch(xs_link *link)
{
    peers.turn = &peers.watched;
    link->next_watched = peers.watched;
    peers.watched = link;
    peers.watching++;
    xs_wake(link);
}

xs_link *xs_watched(void)
{
    return peers.watched;
}

void xs_watch_none(void)
{
    memset(&peers, 0, sizeof peers);
    xs_engine.newly_active = NULL;
}

static __attribute__((noinline)) void admit_newly_active(void)
{
    const xs_hold hold = xs_lock();
    while (xs_engine.newly_active != NULL) {
        xs_link *link = xs_engine.newly_active;
        __atomic_store_n(&xs_engine.newly_active, link->next_active, __ATOMIC_RELAXED);
        link->next_active = peers.active;
        peers.active = link;
    }
    xs_unlock(hold);
}

/* Turns idle each link that has had no traffic since the last call. */
static __attribute__((noinline)) void end_period(void)
{
    const xs_hold hold = xs_lock();
    xs_link **at = &peers.active;
    while (*at != NULL) {
        xs_link *link = *at;
        if (link->had_traffic || link->first != NULL) {
            link->had_traffic = false;
            at = &link->next_active;
        } else {
            link->active = false;
            *at = link->next_active;
        }
    }
    peers.some_idle = false;
    for (xs_link *link = peers.watched; link != NULL && !peers.some_idle; link = link->next_watched) {
        peers.some_idle = !link->active;
    }
    xs_unlock(hold);
}

static __attribute__((noinline)) int look_at_idle(size_t looks)
{
    int count = 0;
    for (; looks > 0 && peers.watched != NULL; looks--) {
        if (*peers.turn == NULL) {
            peers.turn = &peers.watched;
        }
        xs_link *link = *peers.turn;
        if (link->ended) {
            *peers.turn = link->next_watched;
            peers.watching--;
            continue;
        }
        peers.turn = &link->next_watched;
        int received = __atomic_load_n(&link->active, __ATOMIC_RELAXED) ? 0 : xs_receive(link);
        if (received > 0) {
            xs_wake(link);
            count += received;
        }
    }
    return count;
}

/* If just one active link is on TCP, reading its socket is quicker than first asking epoll which are ready. */
static __attribute__((noinline)) int visit_sockets(uint64_t now)
{
    xs_link *only = NULL;
    int on_tcp = 0;
    for (xs_link *link = peers.active; link != NULL && on_tcp < 2; link = link->next_active) {
        if (!__atomic_load_n(&link->port->in.open, __ATOMIC_RELAXED)) {
            only = link;
            on_tcp++;
        }
    }
    const bool needs_epoll = peers.active == NULL || on_tcp > 1 || (only != NULL && !xs_socket_is_lent(only));
    if (needs_epoll || now - peers.sockets_seen > TICKS_FOR_SOCKETS) {
        peers.sockets_seen = now;
        return xs_sockets_poll();
    }
    int count = only != NULL ? xs_socket_receive(only) : 0;
    if (count > 0) {
        __atomic_store_n(&only->had_traffic, true, __ATOMIC_RELAXED);
    }
    return count;
}

static inline int visit_idle(uint64_t now)
{
    uint64_t looks = peers.active == NULL ? peers.watching : 1 + (now - peers.idle_seen) / TICKS_PER_IDLE_LINK;
    peers.idle_seen = now;
    return look_at_idle(looks < peers.watching ? looks : peers.watching);
}

static inline int visit_active(void)
{
    int count = 0;
    uint32_t switching = 0;
    for (xs_link *link = peers.active; link != NULL; link = link->next_active) {
        __atomic_store_n(&link->cache.burst, 0, __ATOMIC_RELAXED);
        int done = xs_receive(link);
        if (XS_UNLIKELY(__atomic_load_n(&link->first, __ATOMIC_RELAXED) != NULL)) {
            done += xs_flush(link);
        }
        if (done > 0) {
            __atomic_store_n(&link->had_traffic, true, __ATOMIC_RELAXED);
            count += done;
        } else {
            xs_prepare(&link->cache);
            switching |= __atomic_load_n(&link->port->switching, __ATOMIC_RELAXED);
        }
    }
    /* A pinned rank's threads share its core, and each step of a change of path would wait out a time slice. */
    if (XS_UNLIKELY(switching) && count == 0) {
        sched_yield();
    }
    return count;
}

/* Whoever sets this is the thread that runs progress. It also keeps out a callback that calls xs_progress. */
static bool running;

bool xs_claim_progress(void)
{
    return !__atomic_exchange_n(&running, true, __ATOMIC_ACQUIRE);
}

void xs_release_progress(void)
{
    __atomic_store_n(&running, false, __ATOMIC_RELEASE);
}

/* Inside the gate there is no other thread, so plain accesses will do. */
static inline bool claim_inside_gate(void)
{
    bool was_running = running;
    running = true;
    return !was_running;
}

static inline int run(void)
{
    int count = XS_UNLIKELY(xs_aside.first != NULL) ? xs_catch_up() : 0;
    if (XS_UNLIKELY(__atomic_load_n(&xs_engine.signals->arrivals, __ATOMIC_RELAXED))) {
        xs_admit_arrivals();
    }
    if (XS_UNLIKELY(__atomic_load_n(&xs_engine.newly_active, __ATOMIC_RELAXED) != NULL)) {
        admit_newly_active();
    }
    count += visit_active();
    /* So as not to delay a message that has just come, sockets and idle links then wait, but for every fourth call. */
    peers.calls++;
    bool thorough = peers.calls % 4 == 0;
    bool on_tcp = __atomic_load_n(&xs_engine.signals->sockets, __ATOMIC_RELAXED) != 0;
    if ((on_tcp || peers.some_idle) && (thorough || count == 0)) {
        uint64_t now = xs_ticks();
        if (on_tcp) {
            count += visit_sockets(now);
        }
        if (peers.some_idle && (thorough || count == 0)) {
            count += visit_idle(now);
        }
    }
    if (XS_UNLIKELY(peers.calls % PERIOD == 0)) {
        end_period();
    }
    return count;
}

__attribute__((flatten))
int xs_progress(void)
{
    int count = 0;
    __atomic_store_n(&xs_engine.caller_polled, true, __ATOMIC_RELAXED);
    const xs_hold hold = xs_pass_gate(&xs_engine.guard);
    const bool is_claimed = XS_UNLIKELY(hold == XS_HOLDS_MUTEX) ? xs_claim_progress() : claim_inside_gate();
    if (is_claimed) {
        count = run();
        xs_release_progress();
    } else if (__atomic_load_n(&xs_engine.helping, __ATOMIC_RELAXED)) {
        /* The helper is about to stop, but may need this core to get there. */
        sched_yield();
    }
    xs_leave_gate(&xs_engine.guard, hold);
    return count;
}

void xs_finish_sends(void)
{
    bool queued = true;
    while (queued) {
        xs_progress();
        queued = xs_engine.newly_active != NULL;
        for (xs_link *link = peers.active; link != NULL; link = link->next_active) {
            queued = queued || link->first != NULL;
        }
        sched_yield();
    }
}
