/* What becomes of a job when a link fails. */
#include "job.h"
#include "ulfm.h"

#include <unistd.h>

/* If the peer crashed or called MPI_Abort, mpirun is about to end the job with
 * that as the cause, which says more than ours. Under ULFM, the mpirun of 5.0.7
 * can hang or report success if two ranks abort at once, so they take turns. */
static __attribute__((noreturn)) void abort_job(mca_btl_base_module_t *module, opal_proc_t *proc)
{
    enum { TURN_SECONDS = 2, LAST_TURN = 8 };
    const opal_vpid_t turn = XS_FAULT_TOLERANT ? OPAL_PROC_MY_NAME.vpid : 0;
    sleep(1 + TURN_SECONDS * (turn < LAST_TURN ? turn : LAST_TURN));
    if (xs_component.on_error != NULL) {
        /* Given a process, ULFM would go on without it. */
        xs_component.on_error(module, MCA_BTL_ERROR_FLAGS_FATAL, XS_FAULT_TOLERANT ? NULL : proc,
                        "xensock: ending the job, as a link has failed");
    }
    _exit(EXIT_FAILURE);
}

void xs_fail(xs_endpoint *endpoint)
{
    if (__atomic_load_n(&endpoint->failed, __ATOMIC_RELAXED) || !xs_is_connected(endpoint->name.jobid)) {
        return;
    }
    const bool had_failed = __atomic_exchange_n(&endpoint->failed, true, __ATOMIC_RELAXED);
    if (had_failed) {
        return;
    }
    opal_proc_t *proc = opal_proc_for_name(endpoint->name);
    xs_failure failure = xs_tell_failure(xs_peer_of(endpoint));
    bool survives = XS_FAULT_TOLERANT && xs_component.on_error != NULL && failure != XS_NOT_SHARED;
    if (failure == XS_GUEST_SILENT) {
        /* Open MPI has no timeout of its own for this, and no call that forces an exit. */
        xs_log("%s, but mpirun waits for that guest until TCP gives up, by default 15 minutes (interrupt it, or set "
               "net.ipv4.tcp_retries2=4 where it runs)", survives ? "the other ranks go on" : "the ranks end now");
    }
    if (!survives) {
        abort_job(endpoint->module, proc);
    }
    xs_component.on_error(endpoint->module, MCA_BTL_ERROR_FLAGS_NONFATAL, proc, "xensock: a link has failed");
}

void xs_fail_unshared(opal_proc_t *proc, const char *why)
{
    xs_log(XS_ENDING_FOR_SHM "no shared memory with %s: %s", xs_describe(proc).text, why);
    abort_job(&xs_component.modules[XS_FAR], proc);
}

void xs_fail_unreachable(xs_endpoint *endpoint, const char *why)
{
    opal_proc_t *proc = opal_proc_for_name(endpoint->name);
    xs_log("ending the job, as it cannot connect again to %s, whose job may have ended: %s", xs_describe(proc).text, why);
    abort_job(endpoint->module, proc);
}
