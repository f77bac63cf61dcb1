/* sessions: MPI sessions, one after another. Open MPI closes its BTLs after each. */
#include "check.h"

static inline void put_to_other(MPI_Comm comm)
{
    int word = -1;
    MPI_Win win;
    MPI_Win_create(&word, sizeof word, 1, MPI_INFO_NULL, comm, &win);
    MPI_Win_fence(0, win);
    MPI_Put(&rank, 1, MPI_INT, 1 - rank, 0, 1, MPI_INT, win);
    MPI_Win_fence(0, win);
    require(word == 1 - rank, "a wrong value in the window", word);
    MPI_Win_free(&win);
}

int main(void)
{
#if OMPI_MAJOR_VERSION >= 5
    for (char name[] = "1"; name[0] <= '3'; name[0]++) {
        MPI_Session session;
        MPI_Group group;
        MPI_Comm comm;
        MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
        MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
        MPI_Comm_create_from_group(group, name, MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
        MPI_Comm_rank(comm, &rank);
        enum { SIZE = 100000 };
        uint8_t *message = filled(SIZE, rank);
        MPI_Sendrecv_replace(message, SIZE, MPI_BYTE, 1 - rank, 0, 1 - rank, 0, comm, MPI_STATUS_IGNORE);
        verify(message, SIZE, 1 - rank);
        put_to_other(comm);
        MPI_Comm_free(&comm);
        MPI_Group_free(&group);
        MPI_Session_finalize(&session);
    }
    say("passed");
#endif
    return 0;
}
