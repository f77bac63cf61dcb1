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
    CALLS_PER_CHORE = 1024,       /* it divides the period */
    TICKS_PER_IDLE_LINK = 512,    /* for each so many that have passed, one more idle link is polled */
    TICKS_FOR_SOCKETS = 64 * 1024 /* between two polls of all sockets */
};

/* The thread that runs progress owns this. */
static struct {
    xs_link *active;
    xs_link *polled;     /* all polled links, active or idle */
    xs_link **turn;      /* the place in that list where polling of idle links goes on */
    size_t polled_count; /* the length of that list */
    bool some_idle;      /* it may be true though none is */
    uint32_t calls;
    uint64_t idle_seen, sockets_seen; /* when each kind was last polled, in ticks */
} polling;

void xs_start_polling(xs_link *link)
{
    polling.turn = &polling.polled;
    link->next_polled = polling.polled;
    polling.polled = link;
    polling.polled_count++;
    xs_mark_active(link);
}

xs_link *xs_polled_links(void)
{
    return polling.polled;
}

size_t xs_polled_count(void)
{
    return polling.polled_count;
}

static void remove_from_active(xs_link **list, const xs_link *link)
{
    for (xs_link **at = list; *at != NULL; at = &(*at)->next_active) {
        if (*at == link) {
            __atomic_store_n(at, link->next_active, __ATOMIC_RELAXED);
            return;
        }
    }
}

void xs_unlist(const xs_link *link)
{
    remove_from_active(&xs_engine.newly_active, link);
    remove_from_active(&polling.active, link);
    for (xs_link **at = &polling.polled; *at != NULL; at = &(*at)->next_polled) {
        if (*at == link) {
            *at = link->next_polled;
            polling.polled_count--;
            polling.turn = at;
            return;
        }
    }
}

void xs_stop_polling(void)
{
    memset(&polling, 0, sizeof polling);
    xs_engine.newly_active = NULL;
}

static __attribute__((noinline)) void admit_newly_active(void)
{
    const xs_lock_token token = xs_lock();
    while (xs_engine.newly_active != NULL) {
        xs_link *link = xs_engine.newly_active;
        __atomic_store_n(&xs_engine.newly_active, link->next_active, __ATOMIC_RELAXED);
        link->next_active = polling.active;
        polling.active = link;
    }
    xs_unlock(token);
}

/* Turns idle each link that has had no traffic since the last call. */
static __attribute__((noinline)) void end_period(void)
{
    const xs_lock_token token = xs_lock();
    xs_link **at = &polling.active;
    while (*at != NULL) {
        xs_link *link = *at;
        if (link->had_traffic || link->first != NULL || xs_awaits_bytes(link)) {
            link->had_traffic = false;
            at = &link->next_active;
        } else {
            link->active = false;
            *at = link->next_active;
        }
    }
    polling.some_idle = false;
    for (xs_link *link = polling.polled; link != NULL && !polling.some_idle; link = link->next_polled) {
        polling.some_idle = !link->active;
    }
    xs_unlock(token);
}

static __attribute__((noinline)) int poll_idle_links(size_t count_to_poll)
{
    int count = 0;
    for (; count_to_poll > 0 && polling.polled != NULL; count_to_poll--) {
        if (*polling.turn == NULL) {
            polling.turn = &polling.polled;
        }
        xs_link *link = *polling.turn;
        if (link->ended) {
            *polling.turn = link->next_polled;
            polling.polled_count--;
            continue;
        }
        polling.turn = &link->next_polled;
        int received = __atomic_load_n(&link->active, __ATOMIC_RELAXED) ? 0 : xs_receive(link);
        if (received > 0) {
            xs_mark_active(link);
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
    for (xs_link *link = polling.active; link != NULL && on_tcp < 2; link = link->next_active) {
        if (!__atomic_load_n(&link->fast->in.open, __ATOMIC_RELAXED)) {
            only = link;
            on_tcp++;
        }
    }
    const bool needs_epoll = polling.active == NULL || on_tcp > 1 || (only != NULL && !xs_socket_is_lent(only));
    if (needs_epoll || now - polling.sockets_seen > TICKS_FOR_SOCKETS) {
        polling.sockets_seen = now;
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
    uint64_t due = 1 + (now - polling.idle_seen) / TICKS_PER_IDLE_LINK;
    bool polls_all = polling.active == NULL || due >= polling.polled_count;
    polling.idle_seen = now;
    return poll_idle_links(polls_all ? polling.polled_count : due);
}

static inline int visit_active(void)
{
    int count = 0;
    uint32_t switching = 0;
    for (xs_link *link = polling.active; link != NULL; link = link->next_active) {
        __atomic_store_n(&link->cache.burst, 0, __ATOMIC_RELAXED);
        int done = xs_receive(link);
        if (XS_UNLIKELY(__atomic_load_n(&link->first, __ATOMIC_RELAXED) != NULL)) {
            done += xs_send_queued(link);
        }
        if (done > 0) {
            __atomic_store_n(&link->had_traffic, true, __ATOMIC_RELAXED);
            count += done;
        } else {
            xs_prefetch_predicted(&link->cache);
            if (XS_UNLIKELY(xs_awaits_bytes(link))) {
                xs_urge_if_overdue(link);
            }
            switching |= __atomic_load_n(&link->fast->switching, __ATOMIC_RELAXED);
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

static __attribute__((noinline)) int do_chores(void)
{
    if (polling.calls % PERIOD == 0) {
        end_period();
    }
    return xs_sockets_poll_after_sleep();
}

static inline int catch_up(void)
{
    int count = XS_UNLIKELY(xs_deferred.first != NULL) ? xs_run_deferred() : 0;
    if (XS_UNLIKELY(xs_has_mail())) {
        xs_collect_mail();
    }
    if (XS_UNLIKELY(__atomic_load_n(&xs_engine.signals->arrivals, __ATOMIC_RELAXED))) {
        xs_accept_new_links();
    }
    if (XS_UNLIKELY(__atomic_load_n(&xs_engine.newly_active, __ATOMIC_RELAXED) != NULL)) {
        admit_newly_active();
    }
    return count;
}

int xs_poll_everything(void)
{
    int count = catch_up();
    count += visit_active();
    return count + poll_idle_links(polling.polled_count);
}

static inline int run(void)
{
    int count = catch_up();
    count += visit_active();
    /* So as not to delay a message that has just come, sockets and idle links then wait, but for every fourth call. */
    polling.calls++;
    bool thorough = polling.calls % 4 == 0;
    bool on_tcp = __atomic_load_n(&xs_engine.signals->sockets, __ATOMIC_RELAXED) != 0;
    if ((on_tcp || polling.some_idle) && (thorough || count == 0)) {
        uint64_t now = xs_ticks();
        if (on_tcp) {
            count += visit_sockets(now);
        }
        if (polling.some_idle && (thorough || count == 0)) {
            count += visit_idle(now);
        }
    }
    if (XS_UNLIKELY(polling.calls % CALLS_PER_CHORE == 0)) {
        count += do_chores();
    } else if (count == 0) {
        /* A caller that yields between its calls would take too long to reach the chores. */
        count = xs_sockets_poll_after_sleep();
    }
    return count;
}

bool xs_enter_progress(xs_lock_token *token)
{
    *token = xs_pass_gate(&xs_engine.gate);
    const bool is_claimed = XS_UNLIKELY(*token == XS_HOLDS_MUTEX) ? xs_claim_progress() : claim_inside_gate();
    if (XS_UNLIKELY(!is_claimed)) {
        xs_leave_gate(&xs_engine.gate, *token);
    }
    return is_claimed;
}

void xs_leave_progress(xs_lock_token token, int count)
{
    xs_release_progress();
    xs_leave_gate(&xs_engine.gate, token);
    if (count > 0) {
        xs_own_waiter()->turns = 0;
        xs_stir();
    }
}

__attribute__((flatten))
int xs_progress(void)
{
    __atomic_store_n(&xs_engine.caller_polled, true, __ATOMIC_RELAXED);
    xs_lock_token token;
    if (XS_UNLIKELY(!xs_enter_progress(&token))) {
        /* The helper is about to stop, but may need this core to get there. */
        if (__atomic_load_n(&xs_engine.helping, __ATOMIC_RELAXED)) {
            sched_yield();
        }
        return 0;
    }
    const int count = run();
    xs_leave_progress(token, count);
    return count;
}

static inline int receive_next(xs_link *link)
{
    xs_record record;
    __atomic_store_n(&link->cache.burst, 0, __ATOMIC_RELAXED);
    xs_watch_expected(&link->cache, &link->fast->reader);
    const xs_fast_result result = xs_fast_peek(link->fast, &record);
    if (result == XS_FAST_WAIT) {
        xs_prefetch_predicted(&link->cache);
        return 0;
    }
    __atomic_store_n(&link->had_traffic, true, __ATOMIC_RELAXED);
    if (result != XS_FAST_OK) {
        return xs_receive_off_fast_path(link);
    }
    xs_consume(link, &record);
    return 1;
}

__attribute__((flatten))
int xs_poll_peer(xs_peer *peer)
{
    xs_link *link = xs_link_of(peer);
    __atomic_store_n(&xs_engine.caller_polled, true, __ATOMIC_RELAXED);
    xs_lock_token token;
    if (XS_UNLIKELY(!xs_enter_progress(&token))) {
        return 0;
    }
    int count = 0;
    if (XS_UNLIKELY(xs_deferred.first != NULL)) {
        count = xs_run_deferred();
    } else if (link->begun && !link->ended) {
        count = receive_next(link);
    }
    xs_leave_progress(token, count);
    return count;
}

static bool has_record(struct xs_fast_path *fast)
{
    if (!xs_gate_enter(&fast->in)) {
        return __atomic_load_n(&fast->inbox_pending, __ATOMIC_RELAXED);
    }
    const bool is_ready = xs_reader_is_ready(&fast->reader);
    xs_gate_leave(&fast->in);
    return is_ready;
}

static bool has_more_room(xs_link *link)
{
    bool has_moved = false;
    const xs_lock_token token = xs_lock();
    if (xs_enter_writer(link)) {
        has_moved = xs_writer_has_more_room(&link->fast->writer);
        xs_gate_leave(&link->fast->out);
    }
    xs_unlock(token);
    return has_moved;
}

bool xs_has_news(void)
{
    xs_lock_token token;
    if (!xs_enter_progress(&token)) {
        return false;
    }
    bool has_news = xs_has_mail();
    for (xs_link *link = polling.polled; link != NULL && !has_news; link = link->next_polled) {
        const bool has_queue = __atomic_load_n(&link->first, __ATOMIC_RELAXED) != NULL;
        has_news = !link->ended && (has_record(link->fast) || (has_queue && has_more_room(link)));
    }
    xs_leave_progress(token, 0);
    return has_news;
}

void xs_finish_sends(void)
{
    bool queued = true;
    while (queued) {
        xs_progress();
        queued = xs_engine.newly_active != NULL;
        for (xs_link *link = polling.active; link != NULL; link = link->next_active) {
            queued = queued || link->first != NULL;
        }
        sched_yield();
    }
}
