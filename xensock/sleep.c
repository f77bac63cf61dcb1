/* Sleeping and waking. A sleeper asks each peer for a wake-up, looks again, and waits for its sockets and its alarm.
 * A peer wakes it with a frame on their connection. Go and the process's other threads raise the alarm.
 *
 * Where a packet costs much, as it may between guests, a short sleep asks for nothing and is ended by its timer.
 *
 * A peer looks for a request after it has moved a ring, with no fence between the two. So it could miss a request
 * while its own store is still on its way. Three things make up for that. The sleeper lets more time pass before its
 * second look than a store takes. The peer looks again, after a fence, before it sleeps itself. And each sleep ends
 * soon anyway. test/model/sleep.pml shows that the second of these is enough to keep two ranks from both sleeping. */
#include "engine.h"

#include <limits.h>
#include <linux/futex.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../ringbuf/guard.h"

enum {
    STORE_NS = 1000,    /* more than a store takes to reach another core */
    WAKES_PER_SLEEP = 2 /* a sleep that is shorter than so many wake-ups is left to its timer */
};

/* One thread at a time sleeps on the descriptors. Any others sleep until that one has woken. */
static struct {
    uint32_t generation; /* is odd while there is such a thread, which owns the rest */
    uint32_t followers;
    bool has_alarm;
    int alarm; /* an eventfd, which Go owns */
} sleeping;

static uint64_t usual_wake_time;

uint64_t xs_usual_wake_time(void)
{
    return __atomic_load_n(&usual_wake_time, __ATOMIC_RELAXED);
}

/* The woken peer may take this core at once, and its time must not count. */
static uint64_t processor_time(void)
{
    struct timespec used = {0};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return used.tv_sec * UINT64_C(1000000000) + used.tv_nsec;
}

void xs_send_wake(xs_link *link)
{
    const uint64_t start = processor_time();
    GO(wake, link->handle);
    const uint64_t cost = processor_time() - start;
    const uint64_t usual = xs_usual_wake_time();
    /* The first call finds the caches cold. */
    __atomic_store_n(&usual_wake_time, usual == 0 ? cost / 4 : xs_track_median(usual, cost), __ATOMIC_RELAXED);
}

void xs_stir_waiters(void)
{
    __atomic_fetch_add(&xs_waits.stirs, 1, __ATOMIC_SEQ_CST);
    uint32_t *asleep = &xs_engine.signals->asleep;
    if (__atomic_load_n(asleep, __ATOMIC_SEQ_CST) && __atomic_exchange_n(asleep, 0, __ATOMIC_SEQ_CST)) {
        eventfd_write(sleeping.alarm, 1);
    }
}

/* Asks for a wake-up at the peer's next message, and at its next read if sends are queued, or else takes that back. */
static void set_requests(xs_link *link, bool is_asking)
{
    struct xs_reader *reader = &link->fast->reader;
    struct xs_writer *writer = &link->fast->writer;
    if (xs_gate_enter(&link->fast->in)) {
        if (!xs_guard_is_on(&reader->guard) || xs_reader_owns_memory(reader)) {
            xs_bell_set(&reader->bell, is_asking);
        }
        xs_gate_leave(&link->fast->in);
    }
    if (xs_enter_writer(link)) {
        if (!xs_guard_is_on(&writer->guard) || xs_writer_owns_memory(writer)) {
            xs_bell_set(&writer->bell, is_asking && link->first != NULL);
        }
        xs_gate_leave(&link->fast->out);
    }
}

/* Wakes a peer that sleeps although it has a message to read, or room to write. */
static void answer_missed_requests(xs_link *link)
{
    struct xs_fast_path *fast = link->fast;
    bool is_wanted = false;
    if (xs_gate_enter(&fast->in)) {
        is_wanted = xs_bell_is_wanted(&fast->reader.bell);
        xs_gate_leave(&fast->in);
    }
    if (xs_enter_writer(link)) {
        is_wanted |= xs_bell_has_changed(&fast->writer.bell) && xs_writer_is_ahead(&fast->writer) &&
                     xs_bell_is_wanted(&fast->writer.bell);
        xs_gate_leave(&fast->out);
    }
    if (is_wanted) {
        xs_send_wake(link);
    }
}

/* The caller runs progress. */
static void set_all_requests(bool is_asking)
{
    const xs_lock_token token = xs_lock();
    for (xs_link *link = xs_polled_links(); link != NULL; link = link->next_polled) {
        set_requests(link, is_asking);
    }
    xs_unlock(token);
}

/* Returns the number of messages that the second look has found. The caller runs progress. */
static int prepare(void)
{
    /* This comes first, so that Go raises the alarm if it opens a ring too late for a request. */
    __atomic_store_n(&xs_engine.signals->asleep, sleeping.has_alarm, __ATOMIC_SEQ_CST);
    set_all_requests(true);
    /* Orders the requests, and all earlier moves of the rings, before the looks that follow. */
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    const uint64_t asked = xs_nanoseconds();
    const xs_lock_token token = xs_lock();
    for (xs_link *link = xs_polled_links(); link != NULL; link = link->next_polled) {
        answer_missed_requests(link);
    }
    xs_unlock(token);
    while (xs_nanoseconds() - asked < STORE_NS) {
        continue;
    }
    return xs_poll_everything();
}

/* Returns whether a socket is ready. A signal ends the sleep too. */
static bool block(int sockets, const struct timespec *limit)
{
    const int alarm = sleeping.has_alarm ? sleeping.alarm : -1;
    struct pollfd sources[] = {{.fd = sockets, .events = POLLIN}, {.fd = alarm, .events = POLLIN}};
    ppoll(sources, 2, limit, NULL);
    if (sources[1].revents != 0) {
        eventfd_t ignored;
        eventfd_read(sleeping.alarm, &ignored);
    }
    return sources[0].revents != 0;
}

/* It holds nothing while it blocks, so other threads, the helper and a drain all go on. */
static int lead(const struct timespec *limit, uint32_t stirs)
{
    xs_lock_token token;
    if (!xs_enter_progress(&token)) {
        return 0;
    }
    if (!sleeping.has_alarm) {
        /* Without a descriptor to spare, Go's news waits for the end of the sleep. */
        sleeping.alarm = GO(sleeper_alarm);
        sleeping.has_alarm = sleeping.alarm >= 0;
    }
    const int sockets = xs_sockets_take_over();
    const size_t links = xs_polled_count();
    int count = prepare();
    const bool has_asked_all = links == xs_polled_count();
    xs_leave_progress(token, count);

    const bool is_quiet = count == 0 && has_asked_all && stirs == __atomic_load_n(&xs_waits.stirs, __ATOMIC_SEQ_CST);
    xs_helper_disarm();
    const bool has_input = is_quiet && block(sockets, limit);
    __atomic_store_n(&xs_engine.signals->asleep, 0, __ATOMIC_RELAXED);

    /* If another thread runs progress now, the requests stay, and cost each peer one needless wake-up. */
    if (xs_enter_progress(&token)) {
        set_all_requests(false);
        const int received = (has_input ? xs_sockets_poll() : 0) + xs_poll_everything();
        xs_leave_progress(token, received);
        count += received;
    }
    xs_helper_rearm();
    return count;
}

static void follow(uint32_t generation, const struct timespec *limit, uint32_t stirs)
{
    __atomic_fetch_add(&sleeping.followers, 1, __ATOMIC_SEQ_CST);
    if (stirs == __atomic_load_n(&xs_waits.stirs, __ATOMIC_SEQ_CST)) {
        syscall(SYS_futex, &sleeping.generation, FUTEX_WAIT_PRIVATE, generation, limit);
    }
    __atomic_fetch_sub(&sleeping.followers, 1, __ATOMIC_RELAXED);
}

int xs_sleep(uint64_t nanoseconds, uint32_t stirs)
{
    const struct timespec limit = {.tv_nsec = (long) nanoseconds};
    if (nanoseconds < WAKES_PER_SLEEP * xs_usual_wake_time()) {
        nanosleep(&limit, NULL);
        return xs_progress();
    }
    const uint32_t generation = __atomic_fetch_or(&sleeping.generation, 1, __ATOMIC_ACQUIRE);
    if (generation % 2 == 1) {
        follow(generation, &limit, stirs);
        return 0;
    }
    const int count = lead(&limit, stirs);
    __atomic_store_n(&sleeping.generation, generation + 2, __ATOMIC_SEQ_CST);
    if (__atomic_load_n(&sleeping.followers, __ATOMIC_SEQ_CST) != 0) {
        syscall(SYS_futex, &sleeping.generation, FUTEX_WAKE_PRIVATE, INT_MAX);
    }
    return count;
}

void xs_sleep_close(void)
{
    sleeping.has_alarm = false;
}
