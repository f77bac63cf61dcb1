/* Handles, at the origin, the commands that a target sends back. */
#include "pending.h"

/* An operation with a request reports its error there, and any other at the next synchronisation. */
static void finish_first(xs_origin *origin)
{
    xs_pending *pending = origin->first;
    origin->first = pending->next;
    origin->pending--;
    origin->confirmed = pending->number;
    if (pending->request == NULL && origin->error == MPI_SUCCESS) {
        origin->error = pending->error;
    }
    xs_pending_finish(pending);
}

/* The data is NULL if it lay outside the target's window. */
static bool handle_result(xs_origin *origin, const char *data, uint64_t size)
{
    xs_pending *pending = origin->first;
    if (pending == NULL || size == 0 || size > pending->remaining ||
        (pending->is_streamed && size > origin->requests.unanswered)) {
        return false;
    }
    if (data != NULL) {
        xs_cursor_write(&pending->result, data, size);
    } else {
        pending->error = MPI_ERR_RMA_RANGE;
    }
    const bool is_streamed = pending->is_streamed;
    pending->remaining -= size;
    if (pending->remaining == 0) {
        finish_first(origin);
    }
    if (is_streamed) {
        origin->requests.unanswered -= size;
        xs_outbox_push(&origin->requests);
    }
    return true;
}

static bool handle_refusal(xs_origin *origin, const char *payload, size_t size)
{
    uint64_t length;
    if (size != sizeof length) {
        return false;
    }
    memcpy(&length, payload, sizeof length);
    return handle_result(origin, NULL, length);
}

static bool handle_confirmation(xs_origin *origin)
{
    if (origin->first == NULL || origin->first->remaining > 0) {
        return false;
    }
    finish_first(origin);
    return true;
}

static void release_requests(xs_origin *origin)
{
    origin->requests.is_held = false;
    xs_outbox_push(&origin->requests);
}

void xs_handle_grant(xs_member *member, bool is_contended)
{
    member->origin.is_contended = is_contended;
    member->origin.has_insisted = false;
    member->origin.awaits_grant = false;
    member->origin.is_queued = false;
    release_requests(&member->origin);
}

void xs_handle_post(xs_member *member)
{
    if (member->origin.awaits_post) {
        /* Orders the target's stores before those of fast_path.h, if this is the helper. */
        __atomic_store_n(&member->origin.awaits_post, false, __ATOMIC_RELEASE);
        release_requests(&member->origin);
    } else {
        member->origin.early_posts++;
    }
}

bool xs_handle_answer(xs_member *member, xs_command command, const char *payload)
{
    xs_origin *origin = &member->origin;
    const bool is_contended = (command.flags & XS_IS_CONTENDED) != 0;
    xs_watch_reset(member);
    switch ((xs_kind) command.kind) {
    case XS_RESULT:
        return handle_result(origin, payload, command.size);
    case XS_REFUSED:
        return handle_refusal(origin, payload, command.size);
    case XS_CONFIRM:
        return handle_confirmation(origin);
    case XS_MISSED:
        origin->error = MPI_ERR_RMA_RANGE;
        return true;
    case XS_QUEUED:
        origin->is_queued = true;
        origin->is_contended = is_contended;
        return origin->awaits_grant;
    case XS_GRANT:
        if (!origin->awaits_grant) {
            return false;
        }
        xs_handle_grant(member, is_contended);
        return true;
    case XS_POST:
        xs_handle_post(member);
        return true;
    case XS_REVOKE:
        xs_handle_revocation(member);
        return true;
    default:
        return false;
    }
}

void xs_origin_abandon(xs_member *member)
{
    xs_origin *origin = &member->origin;
    xs_outbox_break(&origin->requests);
    while (origin->first != NULL) {
        origin->first->error = XS_ERR_LOST;
        finish_first(origin);
    }
    origin->awaits_grant = false;
    origin->awaits_post = false;
}
