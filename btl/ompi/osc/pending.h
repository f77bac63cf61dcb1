/* What the origin keeps of an operation until its data has gone, or its answer has come. */
#ifndef XENSOCK_OSC_PENDING_H
#define XENSOCK_OSC_PENDING_H

#include "window.h"

/* The component's lock guards it. */
struct xs_pending {
    xs_pending *next;
    ompi_datatype_t *type;   /* retained, or NULL */
    ompi_request_t *request; /* retained, or NULL */
    int error;

    /* The rest is for an answer. */
    uint64_t number;    /* of the request */
    uint64_t remaining; /* bytes of the result; 0 if the answer is XS_CONFIRM */
    bool is_streamed;   /* it is an XS_FETCH whose operands go in pieces */
    xs_cursor result;
};

/* It retains type unless that is NULL or predefined. */
xs_pending *xs_pending_new(ompi_datatype_t *type);
/* Returns a request that completes when the operation is finished. */
ompi_request_t *xs_pending_request(xs_pending *pending, ompi_win_t *win);
/* The helper may call this, so the calls into Open MPI are left for xs_pending_reap. */
void xs_pending_finish(xs_pending *pending);

/* The list that awaits xs_pending_reap. The lock guards it, but progress tests it for NULL without. */
extern xs_pending *xs_finished;
/* Completes requests and releases datatypes, and returns how many. It takes the lock itself. */
int xs_pending_reap(void);
/* Frees the memory that is kept for reuse. */
void xs_pending_trim(void);

static inline void xs_unlock_and_reap(void)
{
    const bool has_finished = xs_finished != NULL;
    xs_osc_unlock();
    if (OPAL_UNLIKELY(has_finished)) {
        xs_pending_reap();
    }
}

#endif
