/* The locks of a member whose memory other ranks can address, in a segment or in an area. No call of the member's is
 * needed to take them. Each step of taking one names the rank that it is for. So a dead rank's steps can be undone,
 * and the member can take or release a lock for a rank that uses messages. */
#ifndef XENSOCK_OSC_SHARED_H
#define XENSOCK_OSC_SHARED_H

#include "window.h"

/* A window with more ranks uses messages, even within one guest. */
enum { XS_MAX_SHARING_RANKS = 1024 };
typedef struct {
    uint64_t words[XS_MAX_SHARING_RANKS / 64];
} xs_rank_set;

/* This lies just before one rank's memory. An owner is XS_NOBODY, or the xs_owner_number of a rank. */
struct xs_shared_state {
    _Alignas(128) uint32_t updater; /* the owner of the lock that makes accumulates atomic */

    /* The window's lock. */
    _Alignas(128) uint32_t writer;
    uint32_t has_queue; /* ranks that have asked by message are waiting for it */
    uint32_t is_served; /* some rank has asked by message, so the queue is the only fair place to wait */
    xs_rank_set readers, waiters;

    /* Only an area uses these, as sharing.c explains. */
    uint32_t is_open;
    xs_rank_set holders;
    xs_proof proof;
};

enum { XS_NOBODY };

static inline uint32_t xs_owner_number(int rank)
{
    return (uint32_t) rank + 1;
}

/* The distance from the start of a rank's pages to its memory. So the memory does not start a page. If it did,
 * a copy into a long buffer from malloc would be one that some processors are very slow at. */
static inline size_t xs_memory_offset(const xs_rank_info *info)
{
    return roundup(sizeof(xs_shared_state), info->alignment);
}

static inline xs_shared_state *xs_state_before(char *memory)
{
    return (xs_shared_state *) memory - 1;
}

static inline void xs_rank_set_add(xs_rank_set *set, unsigned rank)
{
    __atomic_fetch_or(&set->words[rank / 64], UINT64_C(1) << rank % 64, __ATOMIC_SEQ_CST);
}

static inline void xs_rank_set_remove(xs_rank_set *set, unsigned rank)
{
    __atomic_fetch_and(&set->words[rank / 64], ~(UINT64_C(1) << rank % 64), __ATOMIC_SEQ_CST);
}

static inline bool xs_rank_set_has(const xs_rank_set *set, unsigned rank)
{
    const uint64_t word = __atomic_load_n(&set->words[rank / 64], __ATOMIC_SEQ_CST);
    return (word & UINT64_C(1) << rank % 64) != 0;
}

static inline bool xs_rank_set_is_empty(const xs_rank_set *set, int ranks)
{
    uint64_t members = __atomic_load_n(&set->words[0], __ATOMIC_SEQ_CST);
    for (int word = 1; word * 64 < ranks; word++) {
        members |= __atomic_load_n(&set->words[word], __ATOMIC_SEQ_CST);
    }
    return members == 0;
}

static inline bool xs_replace_owner(uint32_t *owner, uint32_t from, uint32_t to)
{
    return __atomic_load_n(owner, __ATOMIC_RELAXED) == from &&
           __atomic_compare_exchange_n(owner, &from, to, false, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED);
}

/* The locks of one rank's memory, and the rank for which they are taken or released. */
typedef struct {
    xs_shared_state *state;
    int rank;
    int ranks; /* of the window */
} xs_claim;

/* This rank's claim to a direct member's memory. */
static inline xs_claim xs_claim_to(const xs_member *member)
{
    return (xs_claim){member->shared, member->window->rank, member->window->size};
}

/* A member's claim to this rank's memory, which must be an area. */
static inline xs_claim xs_claim_of(const xs_member *member)
{
    return (xs_claim){member->window->sharing.state, member->rank, member->window->size};
}

/* An accumulate starts with this, or with one of the next two, which wait. */
static inline bool xs_shared_try_update(xs_claim claim)
{
    uint32_t owner = XS_NOBODY;
    const uint32_t wanted = xs_owner_number(claim.rank);
    return __atomic_compare_exchange_n(&claim.state->updater, &owner, wanted, false, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED);
}

/* For this rank's accumulate. It runs progress, and returns false if the member is then no longer direct. */
bool xs_shared_begin_update(xs_member *member);
/* For an accumulate that the member has sent. It runs no progress. */
void xs_shared_begin_update_for(const xs_member *member);

static inline void xs_shared_end_update(xs_shared_state *state)
{
    __atomic_store_n(&state->updater, XS_NOBODY, __ATOMIC_RELEASE);
}

/* This does nothing if the rank does not hold such a lock. */
static inline void xs_shared_unlock(xs_claim claim, xs_lock_type type)
{
    if (type == XS_SHARED) {
        xs_rank_set_remove(&claim.state->readers, claim.rank);
    } else {
        xs_replace_owner(&claim.state->writer, xs_owner_number(claim.rank), XS_NOBODY);
    }
}

static inline bool xs_has_writer(const xs_shared_state *state)
{
    return __atomic_load_n(&state->writer, __ATOMIC_SEQ_CST) != XS_NOBODY;
}

/* The target sets this and then tries the lock, and a rank that has unlocked then reads it. So one sees the other. */
static inline bool xs_has_queue(const xs_shared_state *state)
{
    return __atomic_load_n(&state->has_queue, __ATOMIC_SEQ_CST) != 0;
}

/* A rank records itself and then looks for the other kind, so of a reader and a writer at least one sees the other. */
static inline bool xs_try_to_lock(xs_claim claim, xs_lock_type type)
{
    xs_shared_state *state = claim.state;
    if (xs_has_writer(state)) {
        return false;
    }
    if (type == XS_SHARED) {
        xs_rank_set_add(&state->readers, claim.rank);
    } else if (!xs_rank_set_is_empty(&state->readers, claim.ranks)) {
        return false;
    } else if (!xs_replace_owner(&state->writer, XS_NOBODY, xs_owner_number(claim.rank))) {
        return false;
    }
    const bool has_rival = type == XS_SHARED ? xs_has_writer(state) : !xs_rank_set_is_empty(&state->readers, claim.ranks);
    if (has_rival) {
        xs_shared_unlock(claim, type);
    }
    return !has_rival;
}

/* Takes the window's lock if it is free, and nobody waits for it. */
static inline bool xs_shared_lock_at_once(xs_claim claim, xs_lock_type type)
{
    const bool is_wanted = xs_has_queue(claim.state) || !xs_rank_set_is_empty(&claim.state->waiters, claim.ranks);
    return !is_wanted && xs_try_to_lock(claim, type);
}

/* Returns false if the lock must be asked for by message after all. That is so once the member is no longer direct,
 * and once any rank has asked by message, since the target does not make such ranks give way to those that spin. */
bool xs_shared_await_lock(xs_member *member, xs_lock_type type);

/* Undoes all that a dead rank has done to the locks. */
void xs_shared_evict(xs_shared_state *state, int rank);

#endif
