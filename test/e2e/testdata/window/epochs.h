/* Calls outside their epoch, and epochs that must not be nested. */
#include "bounds.h"

#define OUT_OF_TURN(call) EXPECT(MPI_ERR_RMA_SYNC, call)

static void no_operation_reaches(const window *w, int to)
{
    for (operation op = 0; op < OPERATIONS; op++) {
        OUT_OF_TURN(attempt(w, op, to, &(place){"", w->at[to], 1, 1, MPI_INT64_T}));
    }
}

/* The style is that of the open epoch, or STYLES if there is none. */
static void others_do_not_end(const window *w, style s, int to)
{
    int is_over;
    if (s != LOCK) {
        OUT_OF_TURN(MPI_Win_unlock(to, w->win));
    }
    if (s != LOCK_ALL) {
        OUT_OF_TURN(MPI_Win_unlock_all(w->win));
    }
    if (s != LOCK && s != LOCK_ALL) {
        OUT_OF_TURN(MPI_Win_flush(to, w->win));
        OUT_OF_TURN(MPI_Win_flush_all(w->win));
        OUT_OF_TURN(MPI_Win_flush_local(to, w->win));
        OUT_OF_TURN(MPI_Win_flush_local_all(w->win));
    }
    if (s != POST) {
        OUT_OF_TURN(MPI_Win_complete(w->win));
        OUT_OF_TURN(MPI_Win_wait(w->win));
        OUT_OF_TURN(MPI_Win_test(w->win, &is_over));
    }
}

static void others_do_not_begin(const window *w, style s, int to)
{
    OUT_OF_TURN(MPI_Win_lock(MPI_LOCK_SHARED, to, 0, w->win));
    OUT_OF_TURN(MPI_Win_lock_all(0, w->win));
    OUT_OF_TURN(MPI_Win_start(MPI_GROUP_EMPTY, 0, w->win));
    if (s != FENCE) {
        OUT_OF_TURN(MPI_Win_fence(0, w->win));
    }
    if (s == POST) {
        OUT_OF_TURN(MPI_Win_post(MPI_GROUP_EMPTY, 0, w->win));
    }
}

static void epochs(flavour f)
{
    window w = make(f, sizeof(int64_t));
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    const int to = (rank + 1) % ranks;
    no_operation_reaches(&w, to);
    others_do_not_end(&w, STYLES, to);

    /* These two epochs are for other targets. */
    SUCCEEDS(MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, w.win));
    no_operation_reaches(&w, to);
    OUT_OF_TURN(MPI_Win_flush(to, w.win));
    OUT_OF_TURN(MPI_Win_unlock(to, w.win));
    SUCCEEDS(MPI_Win_unlock(rank, w.win));
    SUCCEEDS(MPI_Win_start(MPI_GROUP_EMPTY, 0, w.win));
    no_operation_reaches(&w, to);
    SUCCEEDS(MPI_Win_complete(w.win));
    MPI_Barrier(WORLD);
    require(is_untouched(&w), "an operation outside an epoch changed memory", f);

    const int64_t one = 1;
    for (style s = 0; s < STYLES; s++) {
        begin(&w, s);
        SUCCEEDS(MPI_Accumulate(&one, 1, MPI_INT64_T, to, w.at[to], 1, MPI_INT64_T, MPI_SUM, w.win));
        others_do_not_begin(&w, s, to);
        others_do_not_end(&w, s, to);
        SUCCEEDS(end(&w, s));
        no_operation_reaches(&w, to);
        require(*(int64_t *) w.memory == s + 1, "the errors have harmed an epoch of this style", s);
    }
    discard(&w);
}
