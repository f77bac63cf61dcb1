/* The lock on this rank's memory, which members take with MPI_Win_lock.
 *
 * Members get it in the order in which they asked, so that brief readers do not starve a writer. But a
 * holder of a shared lock may itself be waiting for a reader that is queued behind that writer.
 * So a reader that has waited for a while insists, and then needs only that no writer holds it. */
#include "window.h"

static bool is_compatible(const xs_lock_queue *queue, xs_lock_type type)
{
    return queue->holders == 0 || (type == XS_SHARED && !queue->is_exclusive);
}

static void grant(xs_member *member)
{
    xs_lock_queue *queue = &member->window->lock;
    xs_target *target = &member->target;
    target->held = target->wanted;
    target->wanted = XS_UNLOCKED;
    queue->holders++;
    queue->is_exclusive = target->held == XS_EXCLUSIVE;
    const bool is_contended = queue->first_waiter != NULL;
    if (member->peer == NULL) {
        xs_handle_grant(member, is_contended);
    } else {
        xs_outbox_add(&target->answers, (xs_command){.kind = XS_GRANT, .flags = is_contended ? XS_IS_CONTENDED : 0});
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
}

static xs_member *next_to_grant(const xs_lock_queue *queue)
{
    if (queue->holders > 0 && queue->is_exclusive) {
        return NULL;
    }
    for (xs_member *waiter = queue->first_waiter; waiter != NULL; waiter = waiter->target.next_waiter) {
        const bool has_turn = waiter == queue->first_waiter || waiter->target.insists;
        if (has_turn && is_compatible(queue, waiter->target.wanted)) {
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
    for (xs_member *waiter = next_to_grant(queue); waiter != NULL; waiter = next_to_grant(queue)) {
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
    if (queue->first_waiter == NULL && is_compatible(queue, type)) {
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
    if (member->target.held != XS_UNLOCKED) {
        member->target.held = XS_UNLOCKED;
        queue->holders--;
    }
    grant_to_waiters(queue);
}
