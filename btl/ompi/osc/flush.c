/* Waits for operations to complete. A wait covers only those issued before it, so other threads cannot prolong it. */
#include "origin.h"

void xs_flush_begin(xs_member *member, xs_completion completion)
{
    if (completion == XS_AT_TARGET && xs_needs_confirmation(&member->origin)) {
        xs_issue_confirmed(member, XS_FLUSH);
    } else if (!xs_outbox_is_empty(&member->origin.requests)) {
        xs_outbox_push(&member->origin.requests);
    }
}

int xs_flush_member(xs_member *member, xs_completion completion)
{
    xs_origin *origin = &member->origin;
    if (member->is_direct && origin->first == NULL) {
        return MPI_SUCCESS;
    }
    xs_flush_begin(member, completion);
    const uint64_t number = completion == XS_AT_TARGET ? origin->issued : origin->last_fetch;
    const uint64_t streams = origin->requests.streams_added;
    xs_btl->begin_wait();
    while ((origin->confirmed < number || origin->requests.streams_done < streams) && xs_wait_for(member)) {
    }
    xs_btl->end_wait();
    const bool is_complete = origin->confirmed >= number && origin->requests.streams_done >= streams;
    xs_forget_unused_layout(member);
    const int error = origin->error;
    origin->error = MPI_SUCCESS;
    return xs_first_error(error, is_complete ? MPI_SUCCESS : XS_ERR_LOST);
}

int xs_flush_window(xs_window *window, xs_completion completion)
{
    if (xs_is_shared(window)) {
        return MPI_SUCCESS;
    }
    for (xs_member *member = window->in_use; member != NULL; member = member->next) {
        xs_flush_begin(member, completion);
    }
    int error = MPI_SUCCESS;
    for (xs_member *member = window->in_use; member != NULL; member = member->next) {
        error = xs_first_error(error, xs_flush_member(member, completion));
    }
    return error;
}
