#include "judge.h"
#include "expect.h"
#include "value.h"

static _Noreturn void blame(const window *w, const epoch *e, const story *st)
{
    print_story(w->plan, e, st);
    abort_job();
}

static bool buffer_matches(const image *im, const char *role, ptrdiff_t call_index)
{
    char name[64];
    snprintf(name, sizeof name, "the %s buffer of call %td", role, call_index);
    return matches(im, im->low, im->high, name);
}

void judge_call(const window *w, const epoch *e, const story *st, const call *c)
{
    buffers *b = c->buffers;
    if (c->result_layout != NULL && !buffer_matches(&b->result, "result", c - st->calls)) {
        blame(w, e, st);
    }
    if (c->origin_layout != NULL) {
        if (!buffer_matches(&b->origin, "origin", c - st->calls)) {
            blame(w, e, st);
        }
        memset(b->origin.actual + b->origin.low, 0xdd, b->origin.high - b->origin.low);
    }
    b->compare = ~b->compare;
    b->pending = false;
    /* A flush or the end of the epoch completes the call, but does not free its request. */
    MPI_Wait(&b->request, MPI_STATUS_IGNORE);
}

void judge_pending_calls(const window *w, const epoch *e, int target)
{
    for (const story *st = e->stories; st < e->stories + e->story_count; st++) {
        if (target != EVERY_TARGET && target != st->target) {
            continue;
        }
        for (const call *c = st->calls; c < st->calls + st->call_count; c++) {
            if (c->origin == rank && c->buffers->pending) {
                judge_call(w, e, st, c);
            }
        }
    }
}

void judge_places(const window *w, const epoch *e)
{
    for (const story *st = e->stories; st < e->stories + e->story_count; st++) {
        if (st->target == rank && !matches(&w->memory, st->start, st->end, "the window")) {
            blame(w, e, st);
        }
    }
}

/* Returns how many increments came before a call of this rank. The model's first call saw none. */
static uint64_t ticket_of(const story *st, const call *c)
{
    const element *counter = st->record.fields[0];
    const value first = load_value(counter, st->calls[0].buffers->result.expected);
    const value fetched = load_value(counter, c->buffers->result.actual);
    const uint64_t mask = UINT64_MAX >> (64 - 8 * counter->number_size);
    return (fetched.integer - first.integer) & mask;
}

/* The tickets must be 0, 1, 2 and so on, each drawn once, and each origin's must rise. */
static void judge_tickets(const window *w, const epoch *e, const story *st)
{
    int *draws = allocate(st->call_count, sizeof(int));
    uint64_t least = 0;
    for (int i = 0; i < st->call_count; i++) {
        if (st->calls[i].origin != rank) {
            continue;
        }
        const uint64_t ticket = ticket_of(st, &st->calls[i]);
        if (ticket < least || ticket >= (uint64_t) st->call_count) {
            complain("call %d drew ticket %llu, want at least %llu and less than %d", i,
                     (unsigned long long) ticket, (unsigned long long) least, st->call_count);
            blame(w, e, st);
        }
        draws[ticket]++;
        least = ticket + 1;
    }
    MPI_Allreduce(MPI_IN_PLACE, draws, st->call_count, MPI_INT, MPI_SUM, WORLD);
    for (int ticket = 0; rank == st->target && ticket < st->call_count; ticket++) {
        if (draws[ticket] != 1) {
            complain("ticket %d was drawn %d times", ticket, draws[ticket]);
            blame(w, e, st);
        }
    }
}

void judge_round(const window *w)
{
    const plan *p = w->plan;
    for (const epoch *e = p->epochs; e < p->epochs + p->epoch_count; e++) {
        for (const story *st = e->stories; st < e->stories + e->story_count; st++) {
            if (st->theme == TICKETS) {
                judge_tickets(w, e, st);
            }
        }
    }
    if (!matches(&w->memory, w->memory.low, w->memory.high, "after the last epoch, the window")) {
        print_plan(p);
        abort_job();
    }
}
