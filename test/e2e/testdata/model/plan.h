/* The plan of a round, which every rank derives in full from the seed.
 *
 * A round has one window and a few epochs. An epoch has stories. A story is a few calls
 * to one place in the window of one target. No two places overlap, so the outcome
 * does not depend on the order in which the ranks run. */
#ifndef MODEL_PLAN_H
#define MODEL_PLAN_H

#include "layout.h"

typedef enum { CREATED, ALLOCATED, DYNAMIC } flavour;

typedef enum {
    FENCE,
    POST_START,
    EXCLUSIVE_LOCKS, /* each rank holds one at a time */
    SHARED_LOCKS,    /* each rank holds all that it needs at once */
    MIXED_LOCKS,     /* one of either type at a time, while one rank may use MPI_Win_lock_all */
    LOCK_ALL,
} style;

typedef enum {
    TRANSFER, /* one origin puts and gets, and completes each call before the next */
    SEQUENCE, /* one origin accumulates and fetches, and relies on their order */
    CONTEST,  /* several origins accumulate with one commutative operation */
    TICKETS,  /* several origins increment a counter, and each must fetch another number */
} theme;

typedef enum {
    PUT,
    GET,
    ACCUMULATE,
    GET_ACCUMULATE,
    FETCH_AND_OP,
    COMPARE_AND_SWAP,
    INCREMENT_BY_SWAP, /* MPI_Compare_and_swap until it succeeds */
    INCREMENT_BY_PUT,  /* MPI_Get, a flush and MPI_Put, under an exclusive lock */
} verb;

/* What the origin does straight after a call. The last two need a request. */
typedef enum { NOTHING, FLUSH, FLUSH_ALL, FLUSH_LOCAL, FLUSH_LOCAL_ALL, WAIT, TEST } completion;

typedef struct {
    verb verb;
    operation op; /* REPLACE for a put or a swap, and NO_OP for a get */
    int origin;
    bool with_request;
    bool to_nobody; /* the target is MPI_PROC_NULL instead of the story's */
    completion completion;
    const shape *origin_layout; /* NULL if the call sends nothing */
    const shape *result_layout; /* NULL if the call fetches nothing */
    const shape *target_layout;
    ptrdiff_t base; /* the target displacement, in bytes */

    struct buffers *buffers; /* the origin's; see expect.h */
} call;

typedef struct {
    theme theme;
    int target;
    record record;
    call *calls;
    int call_count;
    ptrdiff_t start, end; /* the place, in bytes from the start of the window */
    stream data;
} story;

typedef struct {
    style style;
    story *stories;
    int story_count;
    stream choices; /* for asserts, groups and the types of locks */
} epoch;

typedef struct {
    flavour flavour;
    int *units;       /* each rank's disp_unit */
    ptrdiff_t *sizes; /* each rank's size in bytes */
    epoch *epochs;
    int epoch_count;
    stream noise; /* for unused bytes, and for the areas of a dynamic window */
} plan;

plan random_plan(stream s);

/* Draws all of a story but its place. */
story random_story(stream *s, style how);

/* These print to standard error. */
void print_story(const plan *p, const epoch *e, const story *st);
void print_plan(const plan *p);

static inline bool is_passive(style how)
{
    return how != FENCE && how != POST_START;
}

#endif
