/* Under ULFM, one rank after another dies while the rest are in a collective. Each survivor must
 * come out of it, though nobody revokes the communicator, and must get right results after a shrink. */
#include "scenarios.h"

#include <mpi-ext.h>
#include <signal.h>
#include <unistd.h>

#ifdef MPI_ERR_PROC_FAILED

enum { BYTES = 1 << 20, LAST_SURVIVORS = 2 };

static int class_of(int error)
{
    int class;
    MPI_Error_class(error, &class);
    return class;
}

static void require_failure(int error)
{
    const int class = class_of(error);
    require(class == MPI_ERR_PROC_FAILED || class == MPI_ERR_REVOKED, "a call that needs a dead rank has not failed with ULFM's error");
}

/* A rank that the victim's data does not concern may succeed. */
static void call_without(const team *t, stream *s, collective which, int victim)
{
    const int root = below(s, t->size);
    const plan p = plain_plan(s, which, root, one_in(s, 3) ? 8 : BYTES);
    call c = prepare_call(&p, t);
    if (t->rank == victim) {
        usleep(20000);
        raise(SIGKILL);
    }
    const int error = make_call(&c);
    const bool may_succeed = (which == BCAST && root != victim) || (which == REDUCE && t->rank != root);
    if (may_succeed && error == MPI_SUCCESS) {
        judge_call(&c);
    } else {
        require_failure(error);
    }
    require_failure(MPI_Barrier(t->comm));
}

/* The last rank never enters the barrier, and revokes the communicator instead. */
static void interrupt_barrier(MPI_Comm parent)
{
    MPI_Comm comm;
    MPI_Comm_dup(parent, &comm);
    const team t = team_of(comm);
    MPI_Barrier(parent);
    if (t.rank == t.size - 1) {
        usleep(20000);
        MPIX_Comm_revoke(comm);
    }
    require(class_of(MPI_Barrier(comm)) == MPI_ERR_REVOKED, "a barrier on a revoked communicator has not failed");
    MPI_Comm_free(&comm);
}

/* The victim must not die while another rank is still in an earlier call. */
static void await_all(const team *t, int victim)
{
    MPI_Gather(&rank, 1, MPI_INT, allocate(t->size, sizeof(int)), 1, MPI_INT, victim, t->comm);
}

void survive_deaths(void)
{
    require(ranks == COLLECTIVES + LAST_SURVIVORS, "this needs a victim for each collective, and two survivors");
    MPI_Comm comm = WORLD;
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    interrupt_barrier(comm);
    stream s = {job_seed};
    const int first = below(&s, COLLECTIVES);
    for (current_round = 0; current_round < COLLECTIVES; current_round++) {
        const team t = team_of(comm);
        const plan healthy = plain_plan(&s, ALLREDUCE, 0, BYTES / 8);
        check_plan(&healthy, &t);
        /* Rank 0 stays, to print the verdict. */
        const int victim = between(&s, 1, t.size - 1);
        await_all(&t, victim);
        call_without(&t, &s, (first + current_round) % COLLECTIVES, victim);
        require(MPIX_Comm_shrink(t.comm, &comm) == MPI_SUCCESS, "cannot shrink the communicator");
        MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
        release_all();
    }
    run_round(s, comm, BYTES);
}

#else

void survive_deaths(void)
{
    require(false, "this Open MPI has no ULFM");
}

#endif
