/* What becomes of a job when a link fails. */
#include "job.h"

#include <unistd.h>

#include "ompi/communicator/communicator.h"
#include "ompi/runtime/params.h"

#if OPAL_ENABLE_FT_MPI
/* So that it is abi_check.c, and not the loader, that refuses another Open MPI. */
#pragma weak ompi_ftmpi_enabled
#define FAULT_TOLERANT (&ompi_ftmpi_enabled != NULL && ompi_ftmpi_enabled)
#else
#define FAULT_TOLERANT false
#endif

/* Some releases put this into a slot of the table of communicators while they reserve it. */
#ifndef OMPI_COMM_SENTINEL
#define OMPI_COMM_SENTINEL NULL
#endif

static opal_jobid_t job_of(ompi_proc_t *proc)
{
    if (ompi_proc_is_sentinel(proc)) {
        return ompi_proc_sentinel_to_name((uintptr_t) proc).jobid;
    }
    return proc->super.proc_name.jobid;
}

static bool has_job(const ompi_group_t *group, opal_jobid_t job)
{
    if (group == NULL) {
        return false;
    }
    /* A sparse group is a part of another, and may hold anyone. */
    bool found = !OMPI_GROUP_IS_DENSE(group);
    for (int i = 0; !found && i < group->grp_proc_count; i++) {
        found = job_of(group->grp_proc_pointers[i]) == job;
    }
    return found;
}

/* Returns the communicator in a slot with a reference to it, or NULL. Another thread may be destroying it. The
 * table's lock keeps it from being freed, but its groups go before that, as soon as it has no references. */
static ompi_communicator_t *retain_communicator(int slot)
{
    bool is_retained = false;
    OPAL_THREAD_LOCK(&ompi_mpi_communicators.lock);
    ompi_communicator_t *comm = ompi_mpi_communicators.addr[slot];
    if (comm != NULL && comm != (void *) OMPI_COMM_SENTINEL && OMPI_COMM_IS_PML_ADDED(comm)) {
        opal_object_t *object = (opal_object_t *) comm;
        int32_t count = object->obj_reference_count;
        while (count > 0 && !is_retained) {
            is_retained = opal_atomic_compare_exchange_strong_32(&object->obj_reference_count, &count, count + 1);
        }
    }
    OPAL_THREAD_UNLOCK(&ompi_mpi_communicators.lock);
    return is_retained ? comm : NULL;
}

/* Open MPI tells no BTL of MPI_Comm_disconnect. After it, no communicator has a process of that job. */
static bool is_connected(opal_jobid_t job)
{
    bool found = job == OPAL_PROC_MY_NAME.jobid;
    for (int i = 0; !found && i < opal_pointer_array_get_size(&ompi_mpi_communicators); i++) {
        ompi_communicator_t *comm = retain_communicator(i);
        if (comm != NULL) {
            found = has_job(comm->c_local_group, job) || has_job(comm->c_remote_group, job);
            OBJ_RELEASE(comm);
        }
    }
    return found;
}

/* If the peer crashed or called MPI_Abort, mpirun is about to end the job with
 * that as the cause, which says more than ours. Under ULFM, the mpirun of 5.0.7
 * can hang or report success if two ranks abort at once, so they take turns. */
static __attribute__((noreturn)) void abort_job(mca_btl_base_module_t *module, opal_proc_t *proc)
{
    enum { TURN_SECONDS = 2, LAST_TURN = 8 };
    const opal_vpid_t turn = FAULT_TOLERANT ? OPAL_PROC_MY_NAME.vpid : 0;
    sleep(1 + TURN_SECONDS * (turn < LAST_TURN ? turn : LAST_TURN));
    if (xs_component.on_error != NULL) {
        /* Given a process, ULFM would go on without it. */
        xs_component.on_error(module, MCA_BTL_ERROR_FLAGS_FATAL, FAULT_TOLERANT ? NULL : proc,
                        "xensock: ending the job, as a link has failed");
    }
    _exit(EXIT_FAILURE);
}

void xs_fail(xs_endpoint *endpoint)
{
    if (__atomic_load_n(&endpoint->failed, __ATOMIC_RELAXED) || !is_connected(endpoint->name.jobid)) {
        return;
    }
    const bool had_failed = __atomic_exchange_n(&endpoint->failed, true, __ATOMIC_RELAXED);
    if (had_failed) {
        return;
    }
    opal_proc_t *proc = opal_proc_for_name(endpoint->name);
    xs_failure failure = xs_tell_failure(endpoint->peer);
    bool survives = FAULT_TOLERANT && xs_component.on_error != NULL && failure != XS_NOT_SHARED;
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
