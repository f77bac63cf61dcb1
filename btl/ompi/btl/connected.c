/* Finds out which jobs this rank can still talk to. */
#include "btl_xensock.h"

#include "ompi/communicator/communicator.h"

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
bool xs_is_connected(opal_jobid_t job)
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
