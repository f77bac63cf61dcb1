/* Passive-target synchronisation: locks, and the flushes that go with them. */
#include "origin.h"
#include "fast_path.h"

/* Operations may follow at once. The first few go with the request, and the rest are held until the grant. */
static void ask_for_lock(xs_member *member, xs_lock_type type)
{
    xs_origin *origin = &member->origin;
    /* The request must be in the next message, so this waits until libxensock has reported the last one as sent. */
    xs_btl->begin_wait();
    while (!xs_outbox_is_empty(&origin->requests)) {
        xs_make_progress();
    }
    xs_btl->end_wait();
    origin->awaits_grant = true;
    if (member->peer == NULL) {
        xs_lock_request(member, type);
    } else {
        const xs_kind kind = type == XS_SHARED ? XS_LOCK_SHARED : XS_LOCK_EXCLUSIVE;
        xs_outbox_add(&origin->requests, (xs_command){.kind = kind});
        origin->requests.holds_next = true;
    }
    if (origin->awaits_grant) {
        xs_watch_member(member);
    }
}

static int await_grant(xs_member *member)
{
    if (member->origin.awaits_grant) {
        xs_outbox_push(&member->origin.requests);
        xs_btl->begin_wait();
        while (member->origin.awaits_grant && xs_wait_for(member)) {
        }
        xs_btl->end_wait();
    }
    return member->is_lost ? XS_ERR_LOST : MPI_SUCCESS;
}

static int begin_lock(xs_member *member, xs_lock_type type)
{
    xs_origin *origin = &member->origin;
    if (member->is_lost) {
        return XS_ERR_LOST;
    }
    origin->lock = type;
    if (member->shared != NULL) {
        const bool is_taken = xs_shared_lock_at_once(xs_claim_to(member), type) || xs_shared_await_lock(member, type);
        if (is_taken) {
            return MPI_SUCCESS;
        }
    }
    ask_for_lock(member, type);
    return member->is_direct ? await_grant(member) : MPI_SUCCESS;
}

/* Only the target can pass the lock on to the ranks in its queue. */
static void unlock_directly(xs_member *member)
{
    xs_shared_unlock(xs_claim_to(member), member->origin.lock);
    if (!xs_has_queue(member->shared)) {
        return;
    }
    if (member->peer == NULL) {
        xs_lock_release(member);
    } else {
        xs_issue_confirmed(member, XS_UNLOCK);
    }
}

/* finish_unlock must follow. */
static void begin_unlock(xs_member *member)
{
    xs_origin *origin = &member->origin;
    origin->in_epoch = false;
    if (origin->lock == XS_UNLOCKED) {
        /* There is no lock under MPI_MODE_NOCHECK, but the stores must still be seen. */
        opal_atomic_mb();
        xs_flush_begin(member, XS_AT_TARGET);
    } else if (member->shared != NULL) {
        unlock_directly(member);
    } else if (member->peer == NULL) {
        xs_lock_release(member);
    } else if (xs_needs_confirmation(origin) || origin->is_contended) {
        xs_issue_confirmed(member, XS_UNLOCK);
    } else {
        origin->release_is_due = true;
    }
}

/* Gives up a lock whose operations are complete. The command must have gone, since this rank may now leave MPI. */
static int release(xs_member *member)
{
    xs_origin *origin = &member->origin;
    origin->release_is_due = false;
    const int error = await_grant(member);
    if (origin->is_contended) {
        xs_issue_confirmed(member, XS_UNLOCK);
        return xs_flush_member(member, XS_AT_TARGET);
    }
    xs_outbox_send(&origin->requests, XS_RELEASE, 0);
    xs_btl->begin_wait();
    while (!xs_outbox_is_empty(&origin->requests) && xs_wait_for(member)) {
        xs_watch_member(member);
    }
    xs_btl->end_wait();
    return error;
}

static int finish_unlock(xs_member *member)
{
    int error = xs_flush_member(member, XS_AT_TARGET);
    if (member->origin.release_is_due) {
        error = xs_first_error(error, release(member));
    }
    member->origin.lock = XS_UNLOCKED;
    return error;
}

static void drop_lock_count(xs_window *window)
{
    window->locks--;
    if (window->locks == 0) {
        window->access = XS_NO_EPOCH;
    }
}

/* The type is XS_UNLOCKED under MPI_MODE_NOCHECK. */
static __attribute__((noinline)) int lock_rank(xs_window *window, int rank, xs_lock_type type)
{
    xs_osc_lock();
    xs_member *member = xs_member_at(window, rank);
    const bool may_lock = xs_is_between_epochs(window) || window->access == XS_LOCKED;
    if (!may_lock || member->origin.in_epoch || member->origin.lock != XS_UNLOCKED) {
        return xs_end_sync(MPI_ERR_RMA_SYNC);
    }
    window->access = XS_LOCKED;
    window->locks++;
    int error = MPI_SUCCESS;
    if (type != XS_UNLOCKED) {
        error = begin_lock(member, type);
        error = xs_first_error(error, await_grant(member));
    }
    member->origin.in_epoch = error == MPI_SUCCESS;
    if (error != MPI_SUCCESS) {
        member->origin.lock = XS_UNLOCKED;
        drop_lock_count(window);
    }
    return xs_end_sync(error);
}

static int lock(int lock_type, int rank, int assertions, ompi_win_t *win)
{
    xs_window *window = xs_window_of(win);
    const xs_lock_type type = lock_type == MPI_LOCK_SHARED ? XS_SHARED : XS_EXCLUSIVE;
    /* Open MPI passes this on only if it does not check arguments. */
    if (rank == MPI_PROC_NULL) {
        return MPI_SUCCESS;
    }
    if (assertions & MPI_MODE_NOCHECK) {
        return lock_rank(window, rank, XS_UNLOCKED);
    }
    const xs_lock_token token = xs_fast_begin(window);
    const bool is_done = xs_fast_lock(window, rank, type);
    xs_fast_end(token);
    return is_done ? MPI_SUCCESS : lock_rank(window, rank, type);
}

static __attribute__((noinline)) int unlock_rank(xs_window *window, int rank)
{
    xs_osc_lock();
    xs_member *member = xs_member_at(window, rank);
    if (window->access != XS_LOCKED || !member->origin.in_epoch) {
        return xs_end_sync(MPI_ERR_RMA_SYNC);
    }
    begin_unlock(member);
    const int error = finish_unlock(member);
    drop_lock_count(window);
    return xs_end_sync(error);
}

static int unlock(int rank, ompi_win_t *win)
{
    xs_window *window = xs_window_of(win);
    if (rank == MPI_PROC_NULL) {
        return MPI_SUCCESS;
    }
    const xs_lock_token token = xs_fast_begin(window);
    const bool is_done = xs_fast_unlock(window, rank);
    xs_fast_end(token);
    if (!is_done) {
        return unlock_rank(window, rank);
    }
    xs_progress_occasionally();
    return MPI_SUCCESS;
}

int xs_join_lock_all(xs_member *member)
{
    /* Another thread may be waiting for the lock already. */
    while (member->origin.lock != XS_UNLOCKED && !member->origin.in_epoch) {
        xs_make_progress();
    }
    if (member->origin.in_epoch) {
        return MPI_SUCCESS;
    }
    const int error = member->window->skips_locks ? MPI_SUCCESS : begin_lock(member, XS_SHARED);
    member->origin.in_epoch = error == MPI_SUCCESS;
    return error;
}

/* Memory that the rank can load and store is locked now, and any other on first use. */
__attribute__((flatten))
static int lock_all(int assertions, ompi_win_t *win)
{
    xs_window *window = xs_window_of(win);
    xs_osc_lock();
    if (!xs_is_between_epochs(window)) {
        return xs_end_sync(MPI_ERR_RMA_SYNC);
    }
    window->access = XS_LOCKED_ALL;
    window->skips_locks = (assertions & MPI_MODE_NOCHECK) != 0;
    const int first = xs_is_shared(window) ? 0 : window->rank;
    const int end = xs_is_shared(window) ? window->size : window->rank + 1;
    for (int rank = first; rank < end; rank++) {
        /* This fails only for a dead rank, and an operation on that will say so. */
        xs_join_lock_all(xs_member_at(window, rank));
    }
    return xs_end_sync(MPI_SUCCESS);
}

int xs_unlock_members(xs_window *window)
{
    for (xs_member *member = window->in_use; member != NULL; member = member->next) {
        if (member->origin.in_epoch) {
            begin_unlock(member);
        }
    }
    int error = MPI_SUCCESS;
    for (xs_member *member = window->in_use; member != NULL; member = member->next) {
        error = xs_first_error(error, finish_unlock(member));
    }
    window->access = XS_NO_EPOCH;
    window->locks = 0;
    return error;
}

__attribute__((flatten))
static int unlock_all(ompi_win_t *win)
{
    xs_window *window = xs_window_of(win);
    xs_osc_lock();
    return xs_end_sync(window->access == XS_LOCKED_ALL ? xs_unlock_members(window) : MPI_ERR_RMA_SYNC);
}

static inline int flush_stores(xs_completion completion)
{
    if (completion == XS_AT_TARGET) {
        opal_atomic_mb();
    }
    xs_progress_occasionally();
    return MPI_SUCCESS;
}

static inline int flush_rank(ompi_win_t *win, int rank, xs_completion completion)
{
    xs_window *window = xs_window_of(win);
    if (rank == MPI_PROC_NULL) {
        return MPI_SUCCESS;
    }
    if (ompi_win_peer_invalid(win, rank)) {
        return MPI_ERR_RANK;
    }
    if (xs_is_passive(window) && xs_accessible_member(window, rank) != NULL) {
        return flush_stores(completion);
    }
    xs_osc_lock();
    xs_member *member = xs_member_at(window, rank);
    if (window->access != XS_LOCKED_ALL && (window->access != XS_LOCKED || !member->origin.in_epoch)) {
        return xs_end_sync(MPI_ERR_RMA_SYNC);
    }
    return xs_end_sync(xs_flush_member(member, completion));
}

static int flush_ranks(ompi_win_t *win, xs_completion completion)
{
    xs_window *window = xs_window_of(win);
    opal_atomic_mb();
    xs_osc_lock();
    return xs_end_sync(xs_is_passive(window) ? xs_flush_window(window, completion) : MPI_ERR_RMA_SYNC);
}

static int flush(int rank, ompi_win_t *win)
{
    return flush_rank(win, rank, XS_AT_TARGET);
}

static int flush_local(int rank, ompi_win_t *win)
{
    return flush_rank(win, rank, XS_AT_ORIGIN);
}

static int flush_all(ompi_win_t *win)
{
    return flush_ranks(win, XS_AT_TARGET);
}

static int flush_local_all(ompi_win_t *win)
{
    return flush_ranks(win, XS_AT_ORIGIN);
}

/* A program calls this while it polls its own memory, so it runs progress to let others' operations in. */
static int synchronise(ompi_win_t *win)
{
    if (!xs_is_shared(xs_window_of(win))) {
        opal_progress();
    }
    return flush_stores(XS_AT_TARGET);
}

void xs_set_passive_sync(ompi_osc_base_module_t *module)
{
    module->osc_lock = lock;
    module->osc_unlock = unlock;
    module->osc_lock_all = lock_all;
    module->osc_unlock_all = unlock_all;
    module->osc_flush = flush;
    module->osc_flush_local = flush_local;
    module->osc_flush_all = flush_all;
    module->osc_flush_local_all = flush_local_all;
    module->osc_sync = synchronise;
}
