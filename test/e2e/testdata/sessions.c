/* sessions [DIRECTORY]: MPI sessions, one after another. Open MPI closes its BTLs after each. With a
 * directory for their signals, the ranks take turns to be late: one starts a session only when the other has. */
#include <stdbool.h>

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

static inline void await_file(const char *path)
{
    while (access(path, F_OK) != 0) {
        usleep(1000);
    }
}

int main(int argc, char **argv)
{
#if OMPI_MAJOR_VERSION >= 5
    for (char name[] = "1"; name[0] <= (argc > 1 ? '7' : '3'); name[0]++) {
        MPI_Session session;
        MPI_Group group;
        MPI_Comm comm;
        const bool takes_turns = argc > 1 && name[0] > '1';
        char started[4096];
        snprintf(started, sizeof started, "%s/%s", takes_turns ? argv[1] : "", name);
        const bool is_late = name[0] % 2 == rank;
        if (takes_turns && is_late) {
            await_file(started);
        }
        MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
        if (takes_turns && !is_late) {
            fclose(fopen(started, "w"));
        }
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
