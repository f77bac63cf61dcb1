/* Under ULFM, one rank after another dies while the rest are in a collective. Each survivor must
 * come out of it, though nobody revokes the communicator, and must then get right results among the survivors. */
#include "scenarios.h"

#include <mpi-ext.h>
#include <signal.h>
#include <stdlib.h>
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

/* The last rank never enters the barrier, and revokes the communicator instead. The next communicator takes its number. */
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

/* The first two ranks stay. */
static void choose_victims(stream *s, MPI_Comm comms[COLLECTIVES + 1], int victims[COLLECTIVES])
{
    comms[0] = WORLD;
    for (int i = 0; i < COLLECTIVES && comms[i] != MPI_COMM_NULL; i++) {
        const team t = team_of(comms[i]);
        victims[i] = between(s, LAST_SURVIVORS, t.size - 1);
        MPI_Comm_split(t.comm, t.rank == victims[i] ? MPI_UNDEFINED : 0, 0, &comms[i + 1]);
    }
}

/* Across hosts, Open MPI 5.0.7 can hang in the agreement that MPIX_Comm_shrink and
 * MPI_Finalize hold. So the survivors' communicators are made in advance, and they just exit. */
void survive_deaths(void)
{
    require(ranks == COLLECTIVES + LAST_SURVIVORS, "this needs a victim for each collective, and two survivors");
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    interrupt_barrier(WORLD);
    stream s = {job_seed};
    stream choice = split(&s);
    MPI_Comm comms[COLLECTIVES + 1];
    int victims[COLLECTIVES];
    choose_victims(&choice, comms, victims);
    const int first = below(&s, COLLECTIVES);
    for (current_round = 0; current_round < COLLECTIVES; current_round++) {
        const team t = team_of(comms[current_round]);
        const plan healthy = plain_plan(&s, ALLREDUCE, 0, BYTES / 8);
        check_plan(&healthy, &t);
        await_all(&t, victims[current_round]);
        call_without(&t, &s, (first + current_round) % COLLECTIVES, victims[current_round]);
        release_all();
    }
    printf("rank %d survived\n", rank);
    fflush(stdout);
    /* A rank that left at once could fail the other's last call for the wrong reason. */
    MPI_Barrier(comms[COLLECTIVES]);
    _exit(EXIT_SUCCESS);
}

#else

void survive_deaths(void)
{
    require(false, "this Open MPI has no ULFM");
}

#endif
