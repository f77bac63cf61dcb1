/* Decides what a blocked thread does while nothing happens.
 *
 *     spinning --a while--> watching --its core is shared, or it has waited long--> sleeping <--> a few turns
 *
 * A turn is one pass of the client's loop, which calls xs_progress_or_sleep. Watching is spinning with an eye on the
 * clock, for core.c. On a shared core the thread tries yielding before it sleeps. Any event starts the wait afresh.
 * Peers wake a sleeper, but the client may be waiting for something else, so a sleep lasts only a small part of the
 * time that has been waited. */
#include "engine.h"

#include <sys/param.h>

/* Times are in nanoseconds. */
enum {
    TURNS_PER_LOOK = 8, /* at the clock; Open MPI makes some of its checks only in one turn of eight */
    FIRST_LOOK = 256,   /* the turn, unless the core is shared; a look would add a tenth to a short wait */
    WATCH_AFTER = 200000,
    POLLS_PER_WATCH = 64,
    YIELD_AFTER = 1000,
    YIELD_UNTIL = 1000000,
    SLEEP_AFTER = 12000000, /* on a core of its own, where a wake-up then adds under 1% */
    WAIT_PER_SLEEP = 64,    /* the time waited, in units of the next sleep */
    WAIT_PER_SHARED_SLEEP = 8,
    MIN_SLEEP = 100000,
    MAX_SLEEP = 2000000,
    SLEEP_PER_WORK = 32 /* where turns are slow, a sleep may last so many times as long as they took */
};

struct xs_waits xs_waits;
__thread xs_waiter xs_thread_waiter;

void xs_begin_wait(void)
{
    xs_enter_wait(xs_own_waiter());
    xs_stir();
}

void xs_end_wait(void)
{
    xs_waiter *waiter = xs_own_waiter();
    xs_leave_wait(waiter);
    if (XS_UNLIKELY(waiter->is_drowsy)) {
        waiter->is_drowsy = false;
        __atomic_fetch_sub(&xs_waits.drowsy, 1, __ATOMIC_RELAXED);
    }
    xs_stir();
}

static void start_afresh(xs_waiter *waiter, uint64_t now)
{
    if (*xs_engine.gate.threaded && !waiter->is_drowsy) {
        waiter->is_drowsy = true;
        __atomic_fetch_add(&xs_waits.drowsy, 1, __ATOMIC_SEQ_CST);
    }
    waiter->stirs = __atomic_load_n(&xs_waits.stirs, __ATOMIC_ACQUIRE);
    waiter->turns = FIRST_LOOK;
    waiter->since = now;
    waiter->may_yield = true;
    waiter->has_slept = false;
}

/* The client's other sources cannot wake a sleeper, so an event of theirs also speaks for spinning. */
static int poll_others(xs_waiter *waiter, xs_other_sources *others)
{
    const int count = others();
    if (count > 0) {
        waiter->turns = 0;
        waiter->core.skips = 0;
    }
    return count;
}

/* Polls without receiving, so that a gap on the clock cannot be the thread's own work. */
static int watch(xs_waiter *waiter, xs_other_sources *others, uint64_t now)
{
    const uint64_t end = now + (now - waiter->since) / 4;
    for (int polls = 0; polls < POLLS_PER_WATCH && now <= end; polls++) {
        const int count = poll_others(waiter, others);
        if (count > 0) {
            return count;
        }
        const bool has_news = xs_has_news();
        const uint64_t before = now;
        now = xs_nanoseconds();
        if (xs_core_is_gap(&waiter->core, now - before)) {
            xs_core_note_gap(&waiter->core, now, now - before, xs_has_news());
            return xs_progress();
        }
        if (has_news) {
            xs_core_note_success(&waiter->core, now);
            return xs_progress();
        }
    }
    return 0;
}

static int sleep_once(xs_waiter *waiter, xs_other_sources *others, uint64_t now, uint64_t share)
{
    const int earlier = poll_others(waiter, others);
    if (earlier > 0) {
        return earlier;
    }
    const uint64_t worked = waiter->has_slept ? MIN(now - waiter->woke, MAX_SLEEP / 4) : 0;
    const uint64_t longest = MAX(MAX_SLEEP, SLEEP_PER_WORK * worked);
    const int count = xs_sleep(MIN(MAX(share, MIN_SLEEP), longest), waiter->stirs);
    waiter->has_slept = true;
    waiter->woke = xs_nanoseconds();
    return count + poll_others(waiter, others);
}

static int wait_on_shared_core(xs_waiter *waiter, xs_other_sources *others, uint64_t now)
{
    const uint64_t waited = now - waiter->since;
    if (waiter->may_yield && waited >= YIELD_AFTER && waited < YIELD_UNTIL) {
        waiter->may_yield = xs_core_yield(&waiter->core, now);
        return 0;
    }
    if (!waiter->has_slept) {
        if (waited < xs_core_spin_time(&waiter->core)) {
            return watch(waiter, others, now);
        }
        xs_core_note_sleep(&waiter->core);
    }
    return sleep_once(waiter, others, now, waited / WAIT_PER_SHARED_SLEEP);
}

static __attribute__((noinline)) int look(xs_waiter *waiter, xs_other_sources *others)
{
    const uint64_t now = xs_nanoseconds();
    waiter->is_core_shared = xs_core_is_shared(&waiter->core, now);
    if (waiter->turns <= FIRST_LOOK || waiter->stirs != __atomic_load_n(&xs_waits.stirs, __ATOMIC_RELAXED)) {
        start_afresh(waiter, now);
        return 0;
    }
    const uint64_t waited = now - waiter->since;
    if (waited >= SLEEP_AFTER) {
        return sleep_once(waiter, others, now, waited / WAIT_PER_SLEEP);
    }
    if (waiter->is_core_shared) {
        return wait_on_shared_core(waiter, others, now);
    }
    return waited >= WATCH_AFTER ? watch(waiter, others, now) : 0;
}

int xs_progress_or_sleep(xs_other_sources *others)
{
    const int count = xs_progress();
    if (count > 0) {
        return count;
    }
    xs_waiter *waiter = xs_own_waiter();
    waiter->turns++;
    if (XS_LIKELY(waiter->turns < FIRST_LOOK && !waiter->is_core_shared)) {
        return 0;
    }
    const bool is_due = waiter->depth > 0 && waiter->turns % TURNS_PER_LOOK == 0 && xs_waits.may_sleep;
    return is_due ? look(waiter, others) : 0;
}
