/* One collective call. Every rank works out the whole result by itself, from the seed. */
#ifndef COLLECTIVES_CALL_H
#define COLLECTIVES_CALL_H

#include "operator.h"
#include "team.h"

typedef enum { BARRIER, BCAST, REDUCE, ALLREDUCE, ALLGATHER, ALLTOALL, COLLECTIVES } collective;

extern const char *const collective_names[COLLECTIVES];

static inline bool reduces(collective which)
{
    return which == REDUCE || which == ALLREDUCE;
}

static inline bool has_block_for_each_rank(collective which)
{
    return which == ALLGATHER || which == ALLTOALL;
}

/* All ranks of a team have the same plan. */
typedef struct {
    collective collective;
    int root;
    record record;
    int records; /* in one block */
    operator operator;
    bool is_in_place;
    bool has_derived_types; /* outside a reduction, each rank then draws its own */
    stream seed;
} plan;

plan random_plan(stream *s, const team *t, int most_bytes);

/* Returns a plan with doubles and MPI_SUM, or with bytes where nothing is reduced. */
plan plain_plan(stream *s, collective which, int root, int bytes);

typedef struct {
    plan plan;
    team team;
    bool has_send, has_receive; /* a broadcast has only the second */
    buffer send, receive;
} call;

call prepare_call(const plan *p, const team *t);
int make_call(const call *c);
/* Ends the job unless both buffers hold what they should. */
void judge_call(call *c);

/* Does all three. */
void check_plan(const plan *p, const team *t);

#endif
