/* What all styles of epoch have in common. */
#include "epoch.h"
#include "expect.h"
#include "issue.h"

bool reaches(const epoch *e, int origin, int target)
{
    for (const story *st = e->stories; st < e->stories + e->story_count; st++) {
        for (int i = 0; st->target == target && i < st->call_count; i++) {
            if (st->calls[i].origin == origin) {
                return true;
            }
        }
    }
    stream s = branch(e->choices, origin * ranks + target);
    return one_in(&s, 4);
}

static void complete(const window *w, const epoch *e, const story *st, const call *c)
{
    int done = false;
    switch (c->completion) {
    case NOTHING:
        break;
    case FLUSH:
        MPI_Win_flush(st->target, w->win);
        judge_pending_calls(w, e, st->target);
        break;
    case FLUSH_ALL:
        MPI_Win_flush_all(w->win);
        judge_pending_calls(w, e, EVERY_TARGET);
        break;
    case FLUSH_LOCAL:
        MPI_Win_flush_local(st->target, w->win);
        judge_pending_calls(w, e, st->target);
        break;
    case FLUSH_LOCAL_ALL:
        MPI_Win_flush_local_all(w->win);
        judge_pending_calls(w, e, EVERY_TARGET);
        break;
    case WAIT:
        MPI_Wait(&c->buffers->request, MPI_STATUS_IGNORE);
        judge_call(w, e, st, c);
        break;
    case TEST:
        while (!done) {
            MPI_Test(&c->buffers->request, &done, MPI_STATUS_IGNORE);
        }
        judge_call(w, e, st, c);
        break;
    }
}

/* The stories take turns, so that a flush finds calls of other stories under way. */
void make_calls(const window *w, const epoch *e, int target)
{
    int longest = 0;
    for (int i = 0; i < e->story_count; i++) {
        longest = (int) larger(longest, e->stories[i].call_count);
    }
    for (int turn = 0; turn < longest; turn++) {
        for (const story *st = e->stories; st < e->stories + e->story_count; st++) {
            const bool wanted = target == EVERY_TARGET || target == st->target;
            if (wanted && turn < st->call_count && st->calls[turn].origin == rank) {
                issue(w, st, &st->calls[turn]);
                complete(w, e, st, &st->calls[turn]);
            }
        }
    }
}
