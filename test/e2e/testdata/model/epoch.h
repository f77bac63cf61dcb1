/* Runs an epoch: synchronizes, makes this rank's calls, and has their outcome judged. */
#ifndef MODEL_EPOCH_H
#define MODEL_EPOCH_H

#include "judge.h"

/* These are collective. */
void run_fence_epoch(const window *w, const epoch *e);
void run_post_epoch(const window *w, const epoch *e);
void run_passive_epoch(const window *w, const epoch *e);

/* Makes this rank's calls to one target, or to EVERY_TARGET, each with its completion. */
void make_calls(const window *w, const epoch *e, int target);

/* Tells whether an origin's epoch includes a target. Some include one that gets no call. */
bool reaches(const epoch *e, int origin, int target);

/* The first stream is the same on every rank, and the second is this rank's own. */
static inline stream common_choices(const epoch *e)
{
    return branch(e->choices, -1);
}

static inline stream own_choices(const epoch *e)
{
    return branch(e->choices, -2 - rank);
}

/* Returns the assert half of the time, if it holds. */
static inline int maybe_assert(stream *s, int mode, bool holds)
{
    const bool wanted = one_in(s, 2);
    return wanted && holds ? mode : 0;
}

#endif
