/* Waits for the locks of shared.h. */
#include "shared.h"

#include <sched.h>
#include <unistd.h>

/* A wait spins for so many turns between two costlier steps. */
enum { SPINS = 64 };

void xs_shared_evict(xs_shared_state *state, int rank)
{
    xs_replace_owner(&state->updater, xs_owner_number(rank), XS_NOBODY);
    xs_replace_owner(&state->writer, xs_owner_number(rank), XS_NOBODY);
    xs_rank_set_remove(&state->readers, rank);
    xs_rank_set_remove(&state->waiters, rank);
}

/* Now and then it runs progress, and looks for dead owners. Progress may take the member's area away. */
static void wait_a_turn(const xs_member *member, unsigned turn)
{
    if (turn % SPINS != 0) {
        return;
    }
    xs_make_progress();
    for (int rank = 0; rank < member->window->size && member->shared != NULL; rank++) {
        if (xs_is_rank_dead(member->window, rank)) {
            xs_shared_evict(member->shared, rank);
        }
    }
}

bool xs_shared_begin_update(xs_member *member)
{
    const uint32_t self = xs_owner_number(member->window->rank);
    xs_btl->begin_wait();
    for (unsigned turn = 1; member->shared != NULL && !xs_replace_owner(&member->shared->updater, XS_NOBODY, self); turn++) {
        wait_a_turn(member, turn);
    }
    xs_btl->end_wait();
    return member->shared != NULL;
}

/* Only a link can show that a neighbour has died, and a message starts one. */
static bool is_gone(xs_member *neighbour)
{
    if (xs_outbox_is_empty(&neighbour->target.answers)) {
        xs_outbox_send(&neighbour->target.answers, XS_PADDING, 0);
    }
    return neighbour->is_lost || xs_btl->is_gone(neighbour->peer);
}

/* Whether the lock may be held by that owner. Any other value has been left by a stray store. */
static bool may_be_updating(const xs_member *sender, uint32_t owner)
{
    const xs_window *window = sender->window;
    const bool is_rank = owner != XS_NOBODY && owner <= (uint32_t) window->size;
    return is_rank && owner != xs_owner_number(sender->rank) && owner != xs_owner_number(window->rank);
}

/* The lock's owner is a neighbour in the middle of one accumulate, which needs nothing of this rank but perhaps its core. */
void xs_shared_begin_update_for(const xs_member *member)
{
    enum { TURNS_BEFORE_SLEEP = 64 * SPINS, TURNS_PER_CHECK = 1024, SLEEP_US = 50 };
    xs_window *window = member->window;
    uint32_t *updater = &window->sharing.state->updater;
    for (unsigned turn = 1;; turn++) {
        const uint32_t owner = __atomic_load_n(updater, __ATOMIC_RELAXED);
        bool is_held = may_be_updating(member, owner);
        if (is_held && turn > TURNS_BEFORE_SLEEP && turn % TURNS_PER_CHECK == 0) {
            is_held = !is_gone(xs_neighbour_at(window, (int) owner - 1));
        }
        if (!is_held && xs_replace_owner(updater, owner, xs_owner_number(window->rank))) {
            return;
        }
        if (turn > TURNS_BEFORE_SLEEP) {
            usleep(SLEEP_US);
        } else if (turn % SPINS == 0) {
            sched_yield();
        }
    }
}

static bool may_take_directly(const xs_member *member)
{
    return member->shared != NULL && !__atomic_load_n(&member->shared->is_served, __ATOMIC_SEQ_CST);
}

/* A newcomer lets those that are waiting go first, but not for long: lock_queue.c says why. */
static void yield_to_waiters(const xs_member *member)
{
    const uint64_t end = xs_microseconds() + XS_YIELD_TO_WRITERS_US;
    for (unsigned turn = 1; may_take_directly(member) && xs_microseconds() < end; turn++) {
        if (xs_rank_set_is_empty(&member->shared->waiters, member->window->size)) {
            return;
        }
        wait_a_turn(member, turn);
    }
}

static bool wait_as_waiter(xs_member *member, xs_lock_type type)
{
    xs_rank_set_add(&member->shared->waiters, member->window->rank);
    bool is_taken = false;
    for (unsigned turn = 1; !is_taken && may_take_directly(member); turn++) {
        is_taken = xs_try_to_lock(xs_claim_to(member), type);
        if (!is_taken) {
            wait_a_turn(member, turn);
        }
    }
    if (member->shared != NULL) {
        xs_rank_set_remove(&member->shared->waiters, member->window->rank);
    }
    return is_taken;
}

bool xs_shared_await_lock(xs_member *member, xs_lock_type type)
{
    xs_btl->begin_wait();
    yield_to_waiters(member);
    const bool is_taken = may_take_directly(member) && wait_as_waiter(member, type);
    xs_btl->end_wait();
    return is_taken;
}
