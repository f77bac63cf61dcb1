/* server SCENARIO: checks whose component serves a window. xensock's starts the helper thread, as a long message does. */
#include "helper.h"

enum { SIZE = 100000 };

/* Rank 0 puts to every other rank. */
static window use(flavour f)
{
    window w = make(f, SIZE);
    uint8_t *out = filled(SIZE, 0);
    begin(&w, FENCE);
    for (int to = 1; rank == 0 && to < ranks; to++) {
        MPI_Put(out, SIZE, MPI_BYTE, to, w.at[to], SIZE, MPI_BYTE, w.win);
    }
    end(&w, FENCE);
    require(rank == 0 || memcmp(w.memory, out, SIZE) == 0, "the put was lost", f);
    free(out);
    return w;
}

/* Those of Open MPI's components that can serve a created window give it a name, and xensock's does not. */
static bool has_name(const window *w)
{
    char name[MPI_MAX_OBJECT_NAME];
    int length;
    MPI_Win_get_name(w->win, name, &length);
    return length > 0;
}

/* xensock: it serves a created window, which the program then leaves for MPI_Finalize to free. */
static void xensock(char **args)
{
    const window w = use(CREATE);
    require(!has_name(&w), "Open MPI has taken the window", 0);
    await_helper();
}

/* other: one of Open MPI's own components serves it. */
static void other(char **args)
{
    window w = use(CREATE);
    require(has_name(&w), "xensock has taken the window", 0);
    discard(&w);
}

/* one_host: Open MPI keeps a window of MPI_Win_allocate_shared, and xensock takes one of MPI_Win_allocate. */
static void one_host(char **args)
{
    const int next = (rank + 1) % ranks;
    int *own, *neighbours, unit;
    MPI_Aint size;
    MPI_Win win;
    MPI_Win_allocate_shared(sizeof *own, sizeof *own, MPI_INFO_NULL, WORLD, &own, &win);
    MPI_Win_shared_query(win, next, &size, &unit, &neighbours);
    *own = 100 + rank;
    MPI_Win_fence(0, win);
    require(*neighbours == 100 + next, "wrong value in a neighbour's memory", *neighbours);
    MPI_Win_free(&win);
    require(!read_helper().exists, "xensock has taken a shared window", 0);

    window w = use(ALLOCATE);
    await_helper();
    discard(&w);
}

int main(int argc, char **argv)
{
    static const scenario scenarios[] = {{"xensock", xensock}, {"other", other}, {"one_host", one_host}, {NULL, NULL}};
    return run_scenario(argc, argv, scenarios, MPI_THREAD_SINGLE);
}
