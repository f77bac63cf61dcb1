#include "issue.h"
#include "datatype.h"
#include "expect.h"

/* The arguments of any one-sided call. */
typedef struct {
    void *from;
    void *into;
    typed_count origin, result, target;
    int peer;
    MPI_Aint at;
    MPI_Op op;
    MPI_Win win;
} arguments;

/* A counter is in the first bytes of a uint64_t, where it wraps as its own type would. */
static void increment_by_swap(const arguments *a, size_t size)
{
    uint64_t guess = 0;
    for (;;) {
        const uint64_t next = guess + 1;
        MPI_Compare_and_swap(&next, &guess, a->into, a->target.type, a->peer, a->at, a->win);
        MPI_Win_flush(a->peer, a->win);
        if (memcmp(a->into, &guess, size) == 0) {
            return;
        }
        memcpy(&guess, a->into, size);
    }
}

static void increment_by_put(const arguments *a, size_t size)
{
    uint64_t counter = 0;
    MPI_Get(a->into, 1, a->target.type, a->peer, a->at, 1, a->target.type, a->win);
    MPI_Win_flush(a->peer, a->win);
    memcpy(&counter, a->into, size);
    counter++;
    MPI_Put(&counter, 1, a->target.type, a->peer, a->at, 1, a->target.type, a->win);
    MPI_Win_flush(a->peer, a->win);
}

static void issue_plain(const call *c, const arguments *a)
{
    const typed_count origin = a->origin, result = a->result, target = a->target;
    switch (c->verb) {
    case PUT:
        MPI_Put(a->from, origin.count, origin.type, a->peer, a->at, target.count, target.type, a->win);
        break;
    case GET:
        MPI_Get(a->into, result.count, result.type, a->peer, a->at, target.count, target.type, a->win);
        break;
    case ACCUMULATE:
        MPI_Accumulate(a->from, origin.count, origin.type, a->peer, a->at, target.count, target.type, a->op, a->win);
        break;
    case GET_ACCUMULATE:
        MPI_Get_accumulate(a->from, origin.count, origin.type, a->into, result.count, result.type,
                           a->peer, a->at, target.count, target.type, a->op, a->win);
        break;
    case FETCH_AND_OP:
        MPI_Fetch_and_op(a->from, a->into, target.type, a->peer, a->at, a->op, a->win);
        break;
    case COMPARE_AND_SWAP:
        MPI_Compare_and_swap(a->from, &c->buffers->compare, a->into, target.type, a->peer, a->at, a->win);
        break;
    case INCREMENT_BY_SWAP:
        increment_by_swap(a, c->target_layout->extent);
        break;
    case INCREMENT_BY_PUT:
        increment_by_put(a, c->target_layout->extent);
        break;
    }
}

static void issue_with_request(const call *c, const arguments *a)
{
    const typed_count origin = a->origin, result = a->result, target = a->target;
    MPI_Request *request = &c->buffers->request;
    if (c->verb == PUT) {
        MPI_Rput(a->from, origin.count, origin.type, a->peer, a->at, target.count, target.type, a->win, request);
    } else if (c->verb == GET) {
        MPI_Rget(a->into, result.count, result.type, a->peer, a->at, target.count, target.type, a->win, request);
    } else if (c->verb == ACCUMULATE) {
        MPI_Raccumulate(a->from, origin.count, origin.type, a->peer, a->at, target.count, target.type,
                        a->op, a->win, request);
    } else {
        MPI_Rget_accumulate(a->from, origin.count, origin.type, a->into, result.count, result.type,
                            a->peer, a->at, target.count, target.type, a->op, a->win, request);
    }
}

static typed_count commit_if_present(const shape *layout)
{
    if (layout == NULL) {
        return (typed_count) {0, MPI_DATATYPE_NULL, false};
    }
    return commit_layout(layout);
}

void issue(const window *w, const story *st, const call *c)
{
    arguments a = {
        .from = c->buffers->origin.actual,
        .into = c->buffers->result.actual,
        .origin = commit_if_present(c->origin_layout),
        .result = commit_if_present(c->result_layout),
        .target = commit_layout(c->target_layout),
        .peer = c->to_nobody ? MPI_PROC_NULL : st->target,
        .at = w->addresses[st->target] + c->base / w->plan->units[st->target],
        .op = operation_handle(c->op),
        .win = w->win,
    };
    if (c->with_request) {
        issue_with_request(c, &a);
    } else {
        issue_plain(c, &a);
    }
    c->buffers->pending = true;
    free_layout(&a.origin);
    free_layout(&a.result);
    free_layout(&a.target);
}
