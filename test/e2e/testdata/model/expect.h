/* The model itself: plays a plan without MPI, to learn what each buffer must hold. */
#ifndef MODEL_EXPECT_H
#define MODEL_EXPECT_H

#include "image.h"
#include "plan.h"

/* What an origin holds for one call. */
typedef struct buffers {
    image origin;
    image result;
    uint64_t compare; /* for MPI_Compare_and_swap */
    MPI_Request request;
    bool pending; /* issued, and not yet known to be complete at the origin */
} buffers;

/* Gives each call of this rank its buffers, and returns this rank's window.
 * In all of these, the actual bytes are those from before the first call. */
image predict(const plan *p);

#endif
