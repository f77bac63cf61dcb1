/* Finds out whether a waiting thread shares its core. No guest is told so, but it can see its clock jump.
 *
 * The evidence is a long gap between two polls that have done no work, or a short one in which a message has come,
 * as its sender may have needed this core. The core then counts as shared for a period. A thread that sleeps early
 * sees no gaps, so it must spin again to renew the evidence. That wastes a time slice, and so the period grows.
 *
 * If the core is shared within one kernel, a yield hands it over at a tenth of the cost of a sleep. But a yield does
 * nothing for another guest, and gives a thread that only computes a whole time slice. Either makes yields pause.
 * The taker may be asleep for a moment, though, and ranks that then slept too would never find each other ready. So
 * after a run of yields that were taken, yields go on in vain for as long as those takers ran.
 *
 * Even on a shared core, the peer may be running on another. So a wait first spins for about as long as a wake-up
 * takes, while that pays. Otherwise two ranks that had once slept would go on waking each other. */
#include "engine.h"

#include <sched.h>
#include <sys/param.h>
#include <sys/resource.h>

/* Times are in nanoseconds. */
enum {
    SHORT_GAP = 4000,     /* the least that counts, besides some polls' time */
    LONG_GAP = 500000,    /* more than an interrupt takes, and less than a time slice */
    MAX_FIRST_PERIOD = 32000000,
    MAX_PERIOD = 1000000000,
    FORGET_AFTER = 200000000, /* so long after a period's end, the next is a first one again */
    UNDISTURBED_TO_HALVE = 8, /* so many waits without a gap halve the next period */
    SHORT_SPIN = 4000,
    MIN_TRIAL = 100000,
    MAX_TRIAL = 1000000,
    TRIAL_PER_WAKE = 12, /* a wake-up takes less than so many times what it costs the waker */
    MAX_BACKOFF = 255,   /* waits between two trials */
    RUN_OF_YIELDS = 8,
    IDLE_PAUSE = 10000000,
    MAX_PATIENCE = 4000000,
    LONG_YIELD = 1300000,
    LONG_YIELD_DEBT = 4, /* so many short yields make up for a long one */
    MAX_DEBT = 24,
    DEBT_PAUSE = 100000000
};

bool xs_core_is_shared(const xs_core *core, uint64_t now)
{
    return now < core->shared_until;
}

bool xs_core_is_gap(xs_core *core, uint64_t poll_time)
{
    core->usual_poll = xs_track_median(core->usual_poll, poll_time);
    return poll_time > SHORT_GAP + 8 * core->usual_poll;
}

static void back_off(xs_core *core)
{
    core->skips = core->backoff;
    core->backoff = MIN(2 * core->backoff + 1, MAX_BACKOFF);
}

void xs_core_note_gap(xs_core *core, uint64_t now, uint64_t gap, bool has_news)
{
    if (gap < LONG_GAP && !has_news) {
        return;
    }
    if (xs_core_is_shared(core, now)) {
        back_off(core);
        return;
    }
    const bool is_recent = now - gap < core->shared_until + FORGET_AFTER;
    const uint64_t renewed = is_recent ? MIN(4 * core->period, MAX_PERIOD) : 0;
    if (!is_recent) {
        core->backoff = 0;
        core->skips = 0;
    }
    /* One gap after many waits without any is more likely some passing task's. */
    const uint64_t first = core->undisturbed < UNDISTURBED_TO_HALVE ? 8 * gap : gap / 2;
    core->period = MAX(renewed, MIN(first, MAX_FIRST_PERIOD));
    core->shared_until = now + core->period;
    core->undisturbed = 0;
}

void xs_core_note_success(xs_core *core, uint64_t now)
{
    if (xs_core_is_shared(core, now)) {
        if (core->skips == 0) {
            core->backoff /= 2;
        }
        return;
    }
    core->undisturbed++;
    if (core->undisturbed % UNDISTURBED_TO_HALVE == 0) {
        core->period /= 2;
    }
}

void xs_core_note_sleep(xs_core *core)
{
    core->busy_yields = 0;
    if (core->skips > 0) {
        core->skips--;
    } else {
        back_off(core);
    }
}

static bool has_switched(xs_core *core)
{
    struct rusage usage = {0};
    getrusage(RUSAGE_THREAD, &usage);
    const long before = core->switches;
    core->switches = usage.ru_nivcsw;
    return core->switches != before;
}

bool xs_core_yield(xs_core *core, uint64_t now)
{
    if (now < core->next_yield) {
        return false;
    }
    sched_yield();
    const bool was_taken = has_switched(core);
    const uint64_t took = xs_nanoseconds() - now;
    if (!was_taken && core->patience > 0) {
        core->patience -= MIN(took, core->patience);
        return true;
    }
    if (!was_taken) {
        core->busy_yields = 0;
        core->idle_yields++;
        if (core->idle_yields >= RUN_OF_YIELDS) {
            core->next_yield = now + IDLE_PAUSE;
        }
        return false;
    }
    core->idle_yields = 0;
    if (took < LONG_YIELD) {
        core->debt -= core->debt > 0;
        /* A run of these is evidence too. A single one may be for a thread of Go's that a wake-up has started. */
        core->busy_yields++;
        if (core->busy_yields >= RUN_OF_YIELDS) {
            core->shared_until = MAX(core->shared_until, now + MAX_FIRST_PERIOD);
            core->patience = MIN(core->patience + took, MAX_PATIENCE);
        }
        return true;
    }
    core->debt = MIN(core->debt + LONG_YIELD_DEBT, MAX_DEBT);
    if (core->debt == MAX_DEBT) {
        core->next_yield = now + took + DEBT_PAUSE;
    }
    return true;
}

uint64_t xs_core_spin_time(const xs_core *core)
{
    if (core->skips > 0) {
        return SHORT_SPIN;
    }
    return MIN(MAX(TRIAL_PER_WAKE * xs_usual_wake_time(), MIN_TRIAL), MAX_TRIAL);
}
