/* The areas of a dynamic window. */
#include "bounds.h"

static void attach_is_checked(flavour f)
{
    static char other[8];
    window w = make(f, 64);
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    if (f == DYNAMIC) {
        EXPECT(MPI_ERR_RMA_ATTACH, MPI_Win_attach(w.win, w.memory, 64));
        EXPECT(MPI_ERR_RMA_ATTACH, MPI_Win_attach(w.win, w.memory + 8, 8));
        EXPECT(MPI_ERR_RMA_ATTACH, MPI_Win_attach(w.win, w.memory - 8, 9));
        EXPECT(MPI_ERR_RMA_ATTACH, MPI_Win_attach(w.win, w.memory + 63, 8));
        EXPECT(MPI_ERR_RMA_ATTACH, MPI_Win_attach(w.win, w.memory - 8, 80));
        EXPECT(MPI_ERR_BASE, MPI_Win_detach(w.win, w.memory + 8));
        SUCCEEDS(MPI_Win_detach(w.win, w.memory));
        EXPECT(MPI_ERR_BASE, MPI_Win_detach(w.win, w.memory));
    } else {
        EXPECT(MPI_ERR_RMA_FLAVOR, MPI_Win_attach(w.win, other, sizeof other));
        EXPECT(MPI_ERR_RMA_FLAVOR, MPI_Win_detach(w.win, w.memory));
    }
    discard(&w);
}

/* A flush gives the error once, and the operations around the wrong one are carried out. */
static void flush_reports(const window *w, int to, const place *wrong)
{
    const place right = {"", w->at[to], 1, 1, MPI_INT64_T};
    begin(w, LOCK_ALL);
    SUCCEEDS(attempt(w, PUT, to, wrong));
    SUCCEEDS(attempt(w, PUT, to, &right));
    EXPECT(MPI_ERR_RMA_RANGE, MPI_Win_flush(to, w->win));
    SUCCEEDS(MPI_Win_flush(to, w->win));
    SUCCEEDS(end(w, LOCK_ALL));
    require(w->memory[0] == 0x55, "a put behind a refused one was lost", 0);
    memset(w->memory, 0, sizeof(int64_t));
}

static void put_succeeds(const window *w, int to, const place *p, int stride)
{
    begin(w, FENCE);
    SUCCEEDS(attempt(w, PUT, to, p));
    SUCCEEDS(end(w, FENCE));
    for (int i = 0; i < BOUNDED_WORDS; i++) {
        require(w->memory[8 * i] == (i % stride == 0 ? 0x55 : 0), p->name, i);
    }
    memset(w->memory, 0, w->size);
}

/* Each word is an area of its own, and then only every second one is. */
static void many_areas(void)
{
    window w = make(DYNAMIC, BOUNDED_SIZE);
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    const int to = (rank + 1) % ranks;
    MPI_Datatype even = every_second(BOUNDED_WORDS / 2);
    const place whole = {"over adjacent areas", w.at[to], BOUNDED_WORDS, BOUNDED_WORDS, MPI_INT64_T};
    const place second = {"detached", w.at[to] + 8, 1, 1, MPI_INT64_T};

    SUCCEEDS(MPI_Win_detach(w.win, w.memory));
    is_refused(&w, to, &(place){"with nothing attached", w.at[to], 1, 1, MPI_INT64_T});
    for (int i = 0; i < BOUNDED_WORDS; i++) {
        SUCCEEDS(MPI_Win_attach(w.win, w.memory + 8 * i, 8));
    }
    put_succeeds(&w, to, &whole, 1);

    for (int i = 1; i < BOUNDED_WORDS; i += 2) {
        SUCCEEDS(MPI_Win_detach(w.win, w.memory + 8 * i));
    }
    is_refused(&w, to, &second);
    is_refused(&w, to, &(place){"never attached", 4096, 1, 1, MPI_INT64_T});
    is_refused(&w, to, &(place){"with a hole in the middle", w.at[to], 3, 3, MPI_INT64_T});
    flush_reports(&w, to, &second);
    put_succeeds(&w, to, &(place){"with gaps that are not attached", w.at[to], BOUNDED_WORDS / 2, 1, even}, 2);
    MPI_Type_free(&even);
    discard(&w);
}
