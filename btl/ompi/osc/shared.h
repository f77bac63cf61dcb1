/* The two locks of a member whose memory lies in a shared segment. No call of the member's is needed to
 * take them. Each step of taking one names the rank that took it, so that a dead rank's can be undone. */
#ifndef XENSOCK_OSC_SHARED_H
#define XENSOCK_OSC_SHARED_H

#include "window.h"

/* A window with more ranks uses messages, even within one guest. */
enum { XS_MAX_SHARING_RANKS = 1024 };
typedef struct {
    uint64_t words[XS_MAX_SHARING_RANKS / 64];
} xs_rank_set;

/* The locks of one rank's memory. An owner is XS_NOBODY, or the xs_owner_number of a rank. */
struct xs_shared_state {
    _Alignas(128) uint32_t updater; /* the owner of the lock that makes accumulates atomic */
    _Alignas(128) uint32_t writer;  /* this and the rest are the window's lock */
    xs_rank_set readers, waiters;
};

enum { XS_NOBODY };

static inline uint32_t xs_owner_number(int rank)
{
    return (uint32_t) rank + 1;
}

/* An accumulate starts with this, or with xs_shared_begin_update, which waits and so needs the component's lock. */
static inline bool xs_shared_try_update(xs_member *member)
{
    uint32_t owner = XS_NOBODY;
    const uint32_t self = xs_owner_number(member->window->rank);
    return __atomic_compare_exchange_n(&member->shared->updater, &owner, self, false, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED);
}

void xs_shared_begin_update(xs_member *member);

static inline void xs_shared_end_update(xs_member *member)
{
    __atomic_store_n(&member->shared->updater, XS_NOBODY, __ATOMIC_RELEASE);
}

static inline void xs_rank_set_add(xs_rank_set *set, unsigned rank)
{
    __atomic_fetch_or(&set->words[rank / 64], UINT64_C(1) << rank % 64, __ATOMIC_SEQ_CST);
}

static inline void xs_rank_set_remove(xs_rank_set *set, unsigned rank)
{
    __atomic_fetch_and(&set->words[rank / 64], ~(UINT64_C(1) << rank % 64), __ATOMIC_SEQ_CST);
}

static inline bool xs_rank_set_is_empty(const xs_rank_set *set, const xs_window *window)
{
    uint64_t members = __atomic_load_n(&set->words[0], __ATOMIC_SEQ_CST);
    for (int word = 1; word * 64 < window->size; word++) {
        members |= __atomic_load_n(&set->words[word], __ATOMIC_SEQ_CST);
    }
    return members == 0;
}

static inline bool xs_replace_owner(uint32_t *owner, uint32_t from, uint32_t to)
{
    return __atomic_load_n(owner, __ATOMIC_RELAXED) == from &&
           __atomic_compare_exchange_n(owner, &from, to, false, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED);
}

static inline void xs_shared_unlock(xs_member *member, xs_lock_type type)
{
    if (type == XS_SHARED) {
        xs_rank_set_remove(&member->shared->readers, member->window->rank);
    } else {
        __atomic_store_n(&member->shared->writer, XS_NOBODY, __ATOMIC_RELEASE);
    }
}

static inline bool xs_has_writer(const xs_shared_state *state)
{
    return __atomic_load_n(&state->writer, __ATOMIC_SEQ_CST) != XS_NOBODY;
}

/* A rank records itself and then looks for the other kind, so of a reader and a writer at least one sees the other. */
static inline bool xs_try_to_lock(xs_member *member, xs_lock_type type)
{
    xs_shared_state *state = member->shared;
    const xs_window *window = member->window;
    if (xs_has_writer(state)) {
        return false;
    }
    if (type == XS_SHARED) {
        xs_rank_set_add(&state->readers, window->rank);
    } else if (!xs_rank_set_is_empty(&state->readers, window)) {
        return false;
    } else if (!xs_replace_owner(&state->writer, XS_NOBODY, xs_owner_number(window->rank))) {
        return false;
    }
    const bool has_rival = type == XS_SHARED ? xs_has_writer(state) : !xs_rank_set_is_empty(&state->readers, window);
    if (has_rival) {
        xs_shared_unlock(member, type);
    }
    return !has_rival;
}

/* Takes the window's lock if it is free, and nobody waits for it. This does not need the component's lock. */
static inline bool xs_shared_lock_at_once(xs_member *member, xs_lock_type type)
{
    return xs_rank_set_is_empty(&member->shared->waiters, member->window) && xs_try_to_lock(member, type);
}

void xs_shared_await_lock(xs_member *member, xs_lock_type type);

#endif
