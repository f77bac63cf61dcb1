/* What becomes of a job when a link fails. */
#include "xensock.h"

#include <unistd.h>

void xs_fail(xs_endpoint *endpoint)
{
    if (__atomic_exchange_n(&endpoint->failed, true, __ATOMIC_RELAXED)) {
        return;
    }
    /* If the peer crashed or called MPI_Abort, mpirun is about to end the job
     * with that as the cause, which says more than ours. */
    sleep(1);
    if (xs.on_error != NULL) {
        xs.on_error(endpoint->module, MCA_BTL_ERROR_FLAGS_FATAL, opal_proc_for_name(endpoint->name),
                    "xensock: ending the job, as a link has failed");
    }
    _exit(EXIT_FAILURE);
}
