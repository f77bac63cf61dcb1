/* Puts a plan into words. */
#include "plan.h"

static const char *const flavours[] = {[CREATED] = "created", [ALLOCATED] = "allocated", [DYNAMIC] = "dynamic"};

static const char *const styles[] = {
    [FENCE] = "fence",
    [POST_START] = "post and start",
    [EXCLUSIVE_LOCKS] = "exclusive locks",
    [SHARED_LOCKS] = "shared locks",
    [MIXED_LOCKS] = "mixed locks",
    [LOCK_ALL] = "lock_all",
};

static const char *const verbs[] = {
    [PUT] = "MPI_Put",
    [GET] = "MPI_Get",
    [ACCUMULATE] = "MPI_Accumulate",
    [GET_ACCUMULATE] = "MPI_Get_accumulate",
    [FETCH_AND_OP] = "MPI_Fetch_and_op",
    [COMPARE_AND_SWAP] = "MPI_Compare_and_swap",
    [INCREMENT_BY_SWAP] = "an increment by MPI_Compare_and_swap",
    [INCREMENT_BY_PUT] = "an increment by MPI_Get and MPI_Put",
};

static const char *const completions[] = {
    [NOTHING] = "",
    [FLUSH] = ", then MPI_Win_flush",
    [FLUSH_ALL] = ", then MPI_Win_flush_all",
    [FLUSH_LOCAL] = ", then MPI_Win_flush_local",
    [FLUSH_LOCAL_ALL] = ", then MPI_Win_flush_local_all",
    [WAIT] = ", then MPI_Wait",
    [TEST] = ", then MPI_Test",
};

static void print_layout(const char *role, const shape *layout)
{
    if (layout != NULL) {
        fprintf(stderr, "      %s: %d of ", role, layout->blocks[0].copies);
        print_shape(layout->blocks[0].shape);
        fputs("\n", stderr);
    }
}

static void print_call(const story *st, int index)
{
    const call *c = &st->calls[index];
    fprintf(stderr, "    call %d: %s%s", index, verbs[c->verb], c->with_request ? " with a request" : "");
    if (c->verb >= ACCUMULATE && c->verb <= FETCH_AND_OP) {
        fprintf(stderr, ", %s", operation_name(c->op));
    }
    fprintf(stderr, ", %d elements, from rank %d", c->target_layout->elements, c->origin);
    if (c->to_nobody) {
        fputs(" to MPI_PROC_NULL", stderr);
    } else {
        fprintf(stderr, " to rank %d at byte %td", st->target, c->base);
    }
    fprintf(stderr, "%s\n", completions[c->completion]);
    print_layout("origin", c->origin_layout);
    print_layout("target", c->target_layout);
    print_layout("result", c->result_layout);
}

void print_story(const plan *p, const epoch *e, const story *st)
{
    fprintf(stderr, "  epoch %td (%s), bytes %td to %td of rank %d's %s window (size %td, disp_unit %d):\n",
            e - p->epochs, styles[e->style], st->start, st->end, st->target, flavours[p->flavour],
            p->sizes[st->target], p->units[st->target]);
    for (int i = 0; i < st->call_count; i++) {
        print_call(st, i);
    }
}

void print_plan(const plan *p)
{
    for (const epoch *e = p->epochs; e < p->epochs + p->epoch_count; e++) {
        for (int i = 0; i < e->story_count; i++) {
            print_story(p, e, &e->stories[i]);
        }
    }
    fflush(stderr);
}
