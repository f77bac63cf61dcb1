/* Waits for the locks of shared.h. */
#include "shared.h"

static void evict_dead_ranks(const xs_member *member)
{
    xs_shared_state *state = member->shared;
    for (int rank = 0; rank < member->window->size; rank++) {
        if (xs_is_rank_dead(member->window, rank)) {
            xs_replace_owner(&state->updater, xs_owner_number(rank), XS_NOBODY);
            xs_replace_owner(&state->writer, xs_owner_number(rank), XS_NOBODY);
            xs_rank_set_remove(&state->readers, rank);
            xs_rank_set_remove(&state->waiters, rank);
        }
    }
}

/* A wait spins, and now and then runs progress and looks for dead owners. */
static void wait_a_turn(const xs_member *member, unsigned turn)
{
    enum { SPINS = 64 };
    if (turn % SPINS == 0) {
        xs_make_progress();
        evict_dead_ranks(member);
    }
}

void xs_shared_begin_update(xs_member *member)
{
    const uint32_t self = xs_owner_number(member->window->rank);
    for (unsigned turn = 1; !xs_replace_owner(&member->shared->updater, XS_NOBODY, self); turn++) {
        wait_a_turn(member, turn);
    }
}

void xs_shared_await_lock(xs_member *member, xs_lock_type type)
{
    /* A newcomer lets those that are waiting go first, but not for long: lock_queue.c says why. */
    xs_rank_set *waiters = &member->shared->waiters;
    const uint64_t end = xs_microseconds() + XS_YIELD_TO_WRITERS_US;
    for (unsigned turn = 1; !xs_rank_set_is_empty(waiters, member->window) && xs_microseconds() < end; turn++) {
        wait_a_turn(member, turn);
    }
    xs_rank_set_add(waiters, member->window->rank);
    for (unsigned turn = 1; !xs_try_to_lock(member, type); turn++) {
        wait_a_turn(member, turn);
    }
    xs_rank_set_remove(waiters, member->window->rank);
}
