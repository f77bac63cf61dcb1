/* Epochs in which the target takes part. */
#include "epoch.h"

/* The window is filled before the first epoch, and never stored to again. */
static bool is_first(const window *w, const epoch *e)
{
    return e == w->plan->epochs;
}

static bool is_followed_by_same_style(const window *w, const epoch *e)
{
    const epoch *last = &w->plan->epochs[w->plan->epoch_count - 1];
    return e != last && e[1].style == e->style;
}

static bool updates_this_rank(const epoch *e)
{
    for (const story *st = e->stories; st < e->stories + e->story_count; st++) {
        for (int i = 0; st->target == rank && i < st->call_count; i++) {
            if (st->calls[i].verb != GET) {
                return true;
            }
        }
    }
    return false;
}

/* A window must not be locked while it is exposed. Epochs of one style need no barrier between them. */
static void finish(const window *w, const epoch *e)
{
    judge_places(w, e);
    if (!is_followed_by_same_style(w, e)) {
        MPI_Barrier(WORLD);
    }
}

/* Tells whether the fence that ends an epoch also starts the next. */
static bool shares_last_fence(const window *w, const epoch *e)
{
    stream s = branch(common_choices(e), 0);
    return e->style == FENCE && is_followed_by_same_style(w, e) && !one_in(&s, 3);
}

void run_fence_epoch(const window *w, const epoch *e)
{
    stream common = common_choices(e);
    stream own = own_choices(e);
    if (is_first(w, e) || !shares_last_fence(w, e - 1)) {
        int opening = maybe_assert(&common, MPI_MODE_NOPRECEDE, true);
        opening |= maybe_assert(&own, MPI_MODE_NOSTORE, !is_first(w, e));
        opening |= maybe_assert(&own, MPI_MODE_NOPUT, !updates_this_rank(e));
        MPI_Win_fence(opening, w->win);
    }
    make_calls(w, e, EVERY_TARGET);

    const bool shared = shares_last_fence(w, e);
    const bool is_last = e + 1 == w->plan->epochs + w->plan->epoch_count;
    const bool stays_unchanged = is_last || (shared && !updates_this_rank(e + 1));
    int closing = maybe_assert(&common, MPI_MODE_NOSUCCEED, !shared);
    closing |= maybe_assert(&own, MPI_MODE_NOSTORE, true);
    closing |= maybe_assert(&own, MPI_MODE_NOPUT, stays_unchanged);
    MPI_Win_fence(closing, w->win);
    judge_pending_calls(w, e, EVERY_TARGET);
    finish(w, e);
}

typedef enum { ORIGINS, TARGETS } partners;

/* Returns the ranks that reach this one, or that this one reaches, in random order. */
static MPI_Group group_of(stream *s, const epoch *e, partners which)
{
    int *members = allocate(ranks, sizeof(int));
    int count = 0;
    for (int peer = 0; peer < ranks; peer++) {
        const bool belongs = which == ORIGINS ? reaches(e, peer, rank) : reaches(e, rank, peer);
        if (belongs) {
            const int other = below(s, count + 1);
            members[count] = members[other];
            members[other] = peer;
            count++;
        }
    }
    MPI_Group everybody, group;
    MPI_Comm_group(WORLD, &everybody);
    MPI_Group_incl(everybody, count, members, &group);
    MPI_Group_free(&everybody);
    return group;
}

static void free_group(MPI_Group *group)
{
    if (*group != MPI_GROUP_EMPTY) {
        MPI_Group_free(group);
    }
}

void run_post_epoch(const window *w, const epoch *e)
{
    stream common = common_choices(e);
    stream own = own_choices(e);
    const int no_check = one_in(&common, 4) ? MPI_MODE_NOCHECK : 0;
    int posting = no_check;
    posting |= maybe_assert(&own, MPI_MODE_NOSTORE, !is_first(w, e));
    posting |= maybe_assert(&own, MPI_MODE_NOPUT, !updates_this_rank(e));

    MPI_Group origins = group_of(&own, e, ORIGINS);
    MPI_Win_post(origins, posting, w->win);
    free_group(&origins);
    if (no_check) {
        MPI_Barrier(WORLD);
    }
    MPI_Group targets = group_of(&own, e, TARGETS);
    MPI_Win_start(targets, no_check, w->win);
    free_group(&targets);

    make_calls(w, e, EVERY_TARGET);
    MPI_Win_complete(w->win);
    judge_pending_calls(w, e, EVERY_TARGET);

    if (one_in(&own, 2)) {
        MPI_Win_wait(w->win);
    } else {
        int done = false;
        while (!done) {
            MPI_Win_test(w->win, &done);
        }
    }
    finish(w, e);
}
