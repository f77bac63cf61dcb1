/* sessions: MPI sessions, one after another. Open MPI closes its BTLs after each. */
#include "check.h"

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
        MPI_Comm_free(&comm);
        MPI_Group_free(&group);
        MPI_Session_finalize(&session);
    }
    say("passed");
#endif
    return 0;
}
