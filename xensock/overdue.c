/* Urges a peer that owes bytes and is silent. It may be computing, and its helper can then send them. */
#include "engine.h"

#include <sys/param.h>

enum {
    /* An urging costs the peer some tens of microseconds, which a shorter wait would not repay. */
    FIRST_DELAY_NS = 250000,
    DELAY_FACTOR = 3, /* a later delay is so many times the silence so far */
    MAX_DELAY_NS = 1000000000
};

void xs_expect(xs_peer *peer, size_t bytes)
{
    __atomic_fetch_add(&xs_link_of(peer)->awaited.expected, bytes, __ATOMIC_RELAXED);
}

void xs_count_arrival(xs_peer *peer, size_t bytes)
{
    xs_awaited *awaited = &xs_link_of(peer)->awaited;
    const uint64_t expected = __atomic_load_n(&awaited->expected, __ATOMIC_RELAXED);
    awaited->arrived = MIN(awaited->arrived + bytes, expected);
}

/* Changes with whatever comes from the peer, on either path. */
static uint64_t count_input(const struct xs_fast_path *fast)
{
    return __atomic_load_n(&fast->reader.bytes, __ATOMIC_RELAXED) + __atomic_load_n(&fast->lease.received, __ATOMIC_RELAXED);
}

void xs_urge_if_overdue(xs_link *link)
{
    xs_awaited *awaited = &link->awaited;
    const uint64_t now = xs_nanoseconds();
    /* A peer that sends anything at all is in the library, where its helper would only be in the way. */
    const uint64_t input = count_input(link->fast);
    if (input != awaited->input) {
        awaited->input = input;
        awaited->silent_since = now;
        awaited->urge_at = now + FIRST_DELAY_NS;
    } else if (now >= awaited->urge_at) {
        awaited->urge_at = now + MIN(DELAY_FACTOR * (now - awaited->silent_since), MAX_DELAY_NS);
        xs_urge(&link->peer);
    }
}
