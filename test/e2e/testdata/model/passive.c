/* Epochs under locks. */
#include "epoch.h"

enum { NOBODY = -1 };

static bool has_rival(const epoch *e, int target)
{
    for (int origin = 0; origin < ranks; origin++) {
        if (origin != rank && reaches(e, origin, target)) {
            return true;
        }
    }
    return false;
}

/* A rank that waits for a lock holds no other, so exclusive locks cannot deadlock. */
static void lock_one_by_one(const window *w, const epoch *e, bool somebody_locks_all)
{
    stream own = own_choices(e);
    const int first = below(&own, ranks);
    for (int i = 0; i < ranks; i++) {
        const int target = (first + i) % ranks;
        if (!reaches(e, rank, target)) {
            continue;
        }
        const bool exclusive = e->style == EXCLUSIVE_LOCKS || one_in(&own, 2);
        const bool alone = !somebody_locks_all && !has_rival(e, target);
        const int mode = maybe_assert(&own, MPI_MODE_NOCHECK, alone);
        MPI_Win_lock(exclusive ? MPI_LOCK_EXCLUSIVE : MPI_LOCK_SHARED, target, mode, w->win);
        make_calls(w, e, target);
        MPI_Win_unlock(target, w->win);
        judge_pending_calls(w, e, target);
    }
}

static void lock_together(const window *w, const epoch *e)
{
    stream own = own_choices(e);
    for (int target = 0; target < ranks; target++) {
        if (reaches(e, rank, target)) {
            MPI_Win_lock(MPI_LOCK_SHARED, target, maybe_assert(&own, MPI_MODE_NOCHECK, true), w->win);
        }
    }
    make_calls(w, e, EVERY_TARGET);
    for (int target = 0; target < ranks; target++) {
        if (reaches(e, rank, target)) {
            MPI_Win_unlock(target, w->win);
            judge_pending_calls(w, e, target);
        }
    }
}

/* A flush alone must bring the data to the target, which looks at it while all locks are still held. */
static void judge_after_flush(const window *w, const epoch *e, bool one_by_one)
{
    if (one_by_one) {
        for (int target = 0; target < ranks; target++) {
            MPI_Win_flush(target, w->win);
        }
    } else {
        MPI_Win_flush_all(w->win);
    }
    judge_pending_calls(w, e, EVERY_TARGET);
    MPI_Barrier(WORLD);
    MPI_Win_sync(w->win);
    judge_places(w, e);
}

static void lock_all(const window *w, const epoch *e)
{
    stream common = common_choices(e);
    stream own = own_choices(e);
    const bool on_every_rank = e->style == LOCK_ALL;
    MPI_Win_lock_all(maybe_assert(&own, MPI_MODE_NOCHECK, on_every_rank), w->win);
    make_calls(w, e, EVERY_TARGET);
    if (on_every_rank && one_in(&common, 2)) {
        judge_after_flush(w, e, one_in(&own, 2));
    }
    MPI_Win_unlock_all(w->win);
    judge_pending_calls(w, e, EVERY_TARGET);
}

void run_passive_epoch(const window *w, const epoch *e)
{
    stream common = common_choices(e);
    int locks_all = NOBODY;
    if (e->style == MIXED_LOCKS && one_in(&common, 2)) {
        locks_all = below(&common, ranks);
    }
    if (e->style == LOCK_ALL || rank == locks_all) {
        lock_all(w, e);
    } else if (e->style == SHARED_LOCKS) {
        lock_together(w, e);
    } else {
        lock_one_by_one(w, e, locks_all != NOBODY);
    }
    MPI_Barrier(WORLD);
    MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, w->win);
    judge_places(w, e);
    MPI_Win_unlock(rank, w->win);
    MPI_Barrier(WORLD);
}
