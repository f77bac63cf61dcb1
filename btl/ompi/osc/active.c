/* Active-target synchronisation: fence, and post, start, complete and wait. */
#include "origin.h"

static int fence(int assertions, ompi_win_t *win)
{
    xs_window *window = xs_window_of(win);
    xs_osc_lock();
    if (window->access == XS_STARTED || xs_is_passive(window) || window->is_exposed) {
        return xs_end_sync(MPI_ERR_RMA_SYNC);
    }
    int error = xs_flush_window(window, XS_AT_TARGET);
    window->access = (assertions & MPI_MODE_NOSUCCEED) ? XS_NO_EPOCH : XS_AFTER_FENCE;
    error = xs_end_sync(error);
    /* After this, all operations of the last epoch are complete, and every rank is ready for the next. */
    return xs_first_error(error, xs_barrier(window));
}

/* Finds a group's ranks in the window. That is slow, and programs use one group again and again, so it is kept. */
static int resolve(xs_window *window, ompi_group_t *group, xs_group *resolved)
{
    if (resolved->group == group) {
        return MPI_SUCCESS;
    }
    const int size = ompi_group_size(group);
    int *ranks = xs_check_alloc(calloc(2 * (size_t) size + 1, sizeof *ranks));
    int *own_ranks = ranks + size;
    for (int i = 0; i < size; i++) {
        own_ranks[i] = i;
    }
    int error = ompi_group_translate_ranks(group, size, own_ranks, window->comm->c_local_group, ranks);
    for (int i = 0; i < size; i++) {
        error = xs_first_error(error, ranks[i] == MPI_UNDEFINED ? MPI_ERR_GROUP : MPI_SUCCESS);
    }
    if (error != MPI_SUCCESS) {
        free(ranks);
        return error;
    }
    xs_group_forget(resolved);
    OBJ_RETAIN(group);
    *resolved = (xs_group){group, ranks, size};
    return MPI_SUCCESS;
}

void xs_group_forget(xs_group *group)
{
    if (group->group != NULL) {
        OBJ_RELEASE(group->group);
    }
    free(group->ranks);
}

static void await_post(xs_member *member)
{
    xs_origin *origin = &member->origin;
    if (origin->early_posts > 0) {
        origin->early_posts--;
    } else if (!member->is_lost) {
        origin->awaits_post = true;
        origin->requests.is_held = true;
    }
}

/* This does not wait. Operations are held until their target has posted. */
static int start(ompi_group_t *group, int assertions, ompi_win_t *win)
{
    xs_window *window = xs_window_of(win);
    xs_osc_lock();
    const int error = xs_is_between_epochs(window) ? resolve(window, group, &window->targets) : MPI_ERR_RMA_SYNC;
    if (error != MPI_SUCCESS) {
        return xs_end_sync(error);
    }
    window->access = XS_STARTED;
    for (int i = 0; i < window->targets.size; i++) {
        xs_member *member = xs_member_at(window, window->targets.ranks[i]);
        member->origin.in_epoch = true;
        if (!(assertions & MPI_MODE_NOCHECK)) {
            await_post(member);
        }
    }
    return xs_end_sync(MPI_SUCCESS);
}

/* Only the target of a dynamic window can find an operation wrong, so only its answer is worth waiting for. */
static xs_completion completion_of(const xs_window *window)
{
    return window->memory.is_dynamic ? XS_AT_TARGET : XS_AT_ORIGIN;
}

static void begin_complete(xs_member *member)
{
    member->origin.in_epoch = false;
    if (member->peer == NULL) {
        member->target.completions++;
        return;
    }
    xs_outbox_add(&member->origin.requests, (xs_command){.kind = XS_COMPLETE});
    xs_flush_begin(member, completion_of(member->window));
    if (!xs_outbox_is_empty(&member->origin.requests)) {
        xs_watch_member(member);
    }
}

/* The commands must have gone, since this rank may now leave MPI. */
static int finish_complete(xs_member *member)
{
    const int error = xs_flush_member(member, completion_of(member->window));
    xs_btl->begin_wait();
    while ((member->origin.awaits_post || !xs_outbox_is_empty(&member->origin.requests)) && xs_wait_for(member)) {
    }
    xs_btl->end_wait();
    return xs_first_error(error, member->is_lost ? XS_ERR_LOST : MPI_SUCCESS);
}

static int complete(ompi_win_t *win)
{
    xs_window *window = xs_window_of(win);
    xs_osc_lock();
    if (window->access != XS_STARTED) {
        return xs_end_sync(MPI_ERR_RMA_SYNC);
    }
    const xs_group *targets = &window->targets;
    for (int i = 0; i < targets->size; i++) {
        begin_complete(window->members[targets->ranks[i]]);
    }
    int error = MPI_SUCCESS;
    for (int i = 0; i < targets->size; i++) {
        error = xs_first_error(error, finish_complete(window->members[targets->ranks[i]]));
    }
    window->access = XS_NO_EPOCH;
    return xs_end_sync(error);
}

static int post(ompi_group_t *group, int assertions, ompi_win_t *win)
{
    xs_window *window = xs_window_of(win);
    xs_osc_lock();
    const int error = window->is_exposed ? MPI_ERR_RMA_SYNC : resolve(window, group, &window->origins);
    if (error != MPI_SUCCESS) {
        return xs_end_sync(error);
    }
    window->is_exposed = true;
    window->origins_done = 0;
    for (int i = 0; i < window->origins.size; i++) {
        xs_member *member = xs_member_at(window, window->origins.ranks[i]);
        if (assertions & MPI_MODE_NOCHECK) {
            continue;
        }
        if (member->peer == NULL) {
            xs_handle_post(member);
        } else {
            xs_outbox_send(&member->target.answers, XS_POST, 0);
        }
    }
    return xs_end_sync(MPI_SUCCESS);
}

/* Returns whether every origin has completed or died, and then ends the epoch and sets error. */
static bool try_to_end_exposure(xs_window *window, int *error)
{
    const xs_group *origins = &window->origins;
    for (; window->origins_done < origins->size; window->origins_done++) {
        xs_member *member = window->members[origins->ranks[window->origins_done]];
        if (member->target.completions == 0 && xs_member_is_alive(member)) {
            return false;
        }
    }
    for (int i = 0; i < origins->size; i++) {
        xs_target *target = &window->members[origins->ranks[i]]->target;
        if (target->completions > 0) {
            target->completions--;
        } else {
            *error = XS_ERR_LOST;
        }
    }
    window->is_exposed = false;
    return true;
}

static int wait(ompi_win_t *win)
{
    xs_window *window = xs_window_of(win);
    int error = MPI_SUCCESS;
    xs_osc_lock();
    if (!window->is_exposed) {
        return xs_end_sync(MPI_ERR_RMA_SYNC);
    }
    xs_btl->begin_wait();
    while (!try_to_end_exposure(window, &error)) {
        xs_make_progress();
    }
    xs_btl->end_wait();
    return xs_end_sync(error);
}

static int test(ompi_win_t *win, int *is_over)
{
    xs_window *window = xs_window_of(win);
    int error = MPI_SUCCESS;
    opal_progress();
    xs_osc_lock();
    if (!window->is_exposed) {
        return xs_end_sync(MPI_ERR_RMA_SYNC);
    }
    *is_over = try_to_end_exposure(window, &error);
    return xs_end_sync(error);
}

void xs_set_active_sync(ompi_osc_base_module_t *module)
{
    module->osc_fence = fence;
    module->osc_start = start;
    module->osc_complete = complete;
    module->osc_post = post;
    module->osc_wait = wait;
    module->osc_test = test;
}
