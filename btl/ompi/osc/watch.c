/* The component's part of Open MPI's progress. It sends batches that nothing has pushed, and wakes
 * the helper of a target whose answer is late. No origin can see whether its target is inside MPI. */
#include "pending.h"

/* The microseconds of silence after which a target is urged. */
enum {
    RING_DELAY = 100,    /* for a short request through a ring */
    BUSY_DELAY = 500,    /* long data keeps a target busy, and on TCP a request wakes the helper by itself */
    ACTIVE_DELAY = 4000, /* the target of an active epoch will call MPI anyway */
    MAX_DELAY = 1000000
};

/* Members with unsent commands or awaited answers. The lock guards this, but progress tests it for NULL without. */
static xs_member *watched;
/* A program's only thread sets this while it waits, since walking that list in every turn would delay the answer. */
static bool is_spinning;

uint64_t xs_microseconds(void)
{
    return xs_nanoseconds() / 1000;
}

void xs_watch_member(xs_member *member)
{
    xs_watch *watch = &member->watch;
    if (!watch->is_listed) {
        *watch = (xs_watch){.is_listed = true, .next = watched};
        __atomic_store_n(&watched, member, __ATOMIC_RELAXED);
    }
}

static void unlink_member(xs_member **slot)
{
    xs_watch *watch = &(*slot)->watch;
    watch->is_listed = false;
    __atomic_store_n(slot, watch->next, __ATOMIC_RELAXED);
}

void xs_watch_forget(xs_member *member)
{
    if (!member->watch.is_listed) {
        return;
    }
    xs_member **slot = &watched;
    while (*slot != member) {
        slot = &(*slot)->watch.next;
    }
    unlink_member(slot);
}

static bool is_awaited(const xs_member *member)
{
    const xs_origin *origin = &member->origin;
    return origin->first != NULL || origin->awaits_grant || !xs_outbox_is_empty(&origin->requests);
}

static uint64_t first_delay(const xs_member *member)
{
    const xs_origin *origin = &member->origin;
    if (origin->is_queued) {
        if (origin->lock == XS_SHARED) {
            return XS_YIELD_TO_WRITERS_US;
        }
        return origin->is_contended ? MAX_DELAY : BUSY_DELAY;
    }
    if (!xs_is_passive(member->window)) {
        return ACTIVE_DELAY;
    }
    return origin->confirmed >= origin->last_long && xs_btl->is_on_ring(member->peer) ? RING_DELAY : BUSY_DELAY;
}

/* The first in a lock's queue is the only one who can make an absent target notice that the lock is free. */
static uint64_t next_delay(const xs_member *member, uint64_t waited)
{
    const bool is_first_in_queue = member->origin.is_queued && !member->origin.is_contended;
    return is_first_in_queue ? MAX(waited / 16, BUSY_DELAY) : 2 * waited;
}

static void insist(xs_member *member)
{
    member->origin.has_insisted = true;
    if (member->peer == NULL) {
        xs_lock_insist(member);
    } else {
        /* The requests are held until the grant. */
        xs_outbox_send(&member->target.answers, XS_INSIST, 0);
    }
}

static void urge_if_late(xs_member *member, uint64_t now)
{
    xs_watch *watch = &member->watch;
    if (watch->since == 0) {
        watch->since = now;
        watch->due = now + first_delay(member);
    }
    if (now < watch->due || !xs_member_is_alive(member)) {
        return;
    }
    if (member->origin.is_queued && member->origin.lock == XS_SHARED && !member->origin.has_insisted) {
        insist(member);
    }
    if (member->peer != NULL) {
        xs_btl->urge(member->peer);
    }
    watch->due = now + MIN(next_delay(member, now - watch->since), MAX_DELAY);
}

/* Reading the clock in every call would delay the answer to a request that the program waits for. */
static void visit_watched(bool is_timed)
{
    uint64_t now = 0;
    xs_member **slot = &watched;
    while (*slot != NULL) {
        xs_member *member = *slot;
        if (!xs_outbox_is_empty(&member->origin.requests)) {
            xs_outbox_push(&member->origin.requests);
        }
        if (!is_awaited(member)) {
            unlink_member(slot);
            continue;
        }
        if (is_timed && !member->origin.awaits_post) {
            now = now != 0 ? now : xs_microseconds();
            urge_if_late(member, now);
        }
        slot = &member->watch.next;
    }
}

void xs_fail_faulty_peer(void)
{
    xs_peer *faulty = __atomic_exchange_n(&xs_faulty_peer, NULL, __ATOMIC_RELAXED);
    if (faulty != NULL) {
        xs_btl->fail(faulty);
    }
}

int xs_osc_progress(void)
{
    if (__atomic_load_n(&watched, __ATOMIC_RELAXED) != NULL && !__atomic_load_n(&is_spinning, __ATOMIC_RELAXED)) {
        static unsigned visits;
        xs_osc_lock();
        visits++;
        visit_watched(visits % 4 == 0);
        xs_osc_unlock();
    }
    if (OPAL_UNLIKELY(__atomic_load_n(&xs_faulty_peer, __ATOMIC_RELAXED) != NULL)) {
        xs_fail_faulty_peer();
    }
    return __atomic_load_n(&xs_finished, __ATOMIC_RELAXED) != NULL ? xs_pending_reap() : 0;
}

void xs_make_progress(void)
{
    xs_osc_unlock();
    opal_progress();
    xs_osc_lock();
}

bool xs_wait_for(xs_member *member)
{
    static unsigned turns;
    turns++;
    __atomic_store_n(&is_spinning, !opal_using_threads(), __ATOMIC_RELAXED);
    xs_make_progress();
    __atomic_store_n(&is_spinning, false, __ATOMIC_RELAXED);
    if (turns % 16 != 0) {
        return !member->is_lost;
    }
    visit_watched(true);
    return xs_member_is_alive(member);
}
