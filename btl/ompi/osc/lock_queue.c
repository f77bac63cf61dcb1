/* The lock on this rank's memory, which members take with MPI_Win_lock.
 *
 * Members get it in the order in which they asked, so that brief readers do not starve a writer. But a
 * holder of a shared lock may itself be waiting for a reader that is queued behind that writer.
 * So a reader that has waited for a while insists, and then needs only that no writer holds it.
 *
 * If the memory is an area, neighbours take the lock by themselves while it has no queue. This rank then takes the
 * same words in the name of each member that asks, and a neighbour that unlocks in front of a queue sends XS_UNLOCK. */
#include "shared.h"

static bool is_in_area(const xs_window *window)
{
    return window->sharing.state != NULL;
}

/* Takes the lock that the member wants, if that is free. */
static bool try_to_take(xs_member *member)
{
    xs_lock_queue *queue = &member->window->lock;
    const xs_lock_type type = member->target.wanted;
    if (is_in_area(member->window)) {
        return xs_try_to_lock(xs_claim_of(member), type);
    }
    const bool is_free = queue->holders == 0 || (type == XS_SHARED && !queue->is_exclusive);
    if (is_free) {
        member->target.held = type;
        queue->holders++;
        queue->is_exclusive = type == XS_EXCLUSIVE;
    }
    return is_free;
}

static void give_back(xs_member *member)
{
    if (is_in_area(member->window)) {
        xs_shared_unlock(xs_claim_of(member), XS_SHARED);
        xs_shared_unlock(xs_claim_of(member), XS_EXCLUSIVE);
    } else if (member->target.held != XS_UNLOCKED) {
        member->target.held = XS_UNLOCKED;
        member->window->lock.holders--;
    }
}

/* Tells a member that it has the lock. Neighbours may be waiting for that of an area unseen, and do not urge this rank. */
static void grant(xs_member *member)
{
    const bool is_contended = member->window->lock.first_waiter != NULL || is_in_area(member->window);
    member->target.wanted = XS_UNLOCKED;
    if (member->peer == NULL) {
        xs_handle_grant(member, is_contended);
    } else {
        xs_outbox_add(&member->target.answers, (xs_command){.kind = XS_GRANT, .flags = is_contended ? XS_IS_CONTENDED : 0});
    }
}

static void show_queue(const xs_window *window)
{
    if (is_in_area(window)) {
        __atomic_store_n(&window->sharing.state->has_queue, window->lock.first_waiter != NULL, __ATOMIC_SEQ_CST);
    }
}

static void dequeue(xs_member *member)
{
    xs_lock_queue *queue = &member->window->lock;
    xs_member *before = NULL;
    xs_member **slot = &queue->first_waiter;
    while (*slot != member) {
        before = *slot;
        slot = &before->target.next_waiter;
    }
    *slot = member->target.next_waiter;
    if (queue->last_waiter == member) {
        queue->last_waiter = before;
    }
    show_queue(member->window);
}

/* Takes the lock for the first waiter that can have it, and returns that waiter, or NULL. */
static xs_member *take_for_next(const xs_lock_queue *queue)
{
    if (queue->holders > 0 && queue->is_exclusive) {
        return NULL;
    }
    for (xs_member *waiter = queue->first_waiter; waiter != NULL; waiter = waiter->target.next_waiter) {
        const bool has_turn = waiter == queue->first_waiter || waiter->target.insists;
        if (has_turn && try_to_take(waiter)) {
            return waiter;
        }
    }
    return NULL;
}

/* A waiter may give the lock back at once, or turn out to be dead. Either calls this again. */
static void grant_to_waiters(xs_lock_queue *queue)
{
    if (queue->is_granting) {
        return;
    }
    queue->is_granting = true;
    for (xs_member *waiter = take_for_next(queue); waiter != NULL; waiter = take_for_next(queue)) {
        dequeue(waiter);
        grant(waiter);
        xs_handle_deferred(waiter);
    }
    queue->is_granting = false;
}

void xs_lock_request(xs_member *member, xs_lock_type type)
{
    xs_lock_queue *queue = &member->window->lock;
    member->target.wanted = type;
    if (is_in_area(member->window)) {
        __atomic_store_n(&member->window->sharing.state->is_served, 1, __ATOMIC_SEQ_CST);
    }
    if (queue->first_waiter == NULL && try_to_take(member)) {
        grant(member);
        return;
    }
    member->target.insists = false;
    member->target.next_waiter = NULL;
    const bool is_first = queue->first_waiter == NULL;
    if (is_first) {
        queue->first_waiter = member;
    } else {
        queue->last_waiter->target.next_waiter = member;
    }
    queue->last_waiter = member;
    if (member->peer == NULL) {
        member->origin.is_queued = true;
        member->origin.is_contended = true;
    } else {
        xs_outbox_add(&member->target.answers, (xs_command){.kind = XS_QUEUED, .flags = is_first ? 0 : XS_IS_CONTENDED});
    }
    if (is_in_area(member->window)) {
        /* A neighbour may have unlocked before it could see the queue. */
        show_queue(member->window);
        grant_to_waiters(queue);
    }
}

void xs_lock_insist(xs_member *member)
{
    if (member->target.wanted == XS_SHARED) {
        member->target.insists = true;
        grant_to_waiters(&member->window->lock);
    }
}

void xs_lock_release(xs_member *member)
{
    xs_lock_queue *queue = &member->window->lock;
    if (member->target.wanted != XS_UNLOCKED) {
        member->target.wanted = XS_UNLOCKED;
        dequeue(member);
    }
    give_back(member);
    grant_to_waiters(queue);
}
