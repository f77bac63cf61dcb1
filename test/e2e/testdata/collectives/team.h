/* A communicator, and where its ranks run. */
#ifndef COLLECTIVES_TEAM_H
#define COLLECTIVES_TEAM_H

#include "../model/job.h"

static inline void require(bool holds, const char *complaint)
{
    if (!holds) {
        complain("%s", complaint);
        abort_job();
    }
}

/* A placement has a letter for each rank, which names its host, and a comma after each guest but the last. */
void place_ranks(const char *placement);

/* Here, neighbours are ranks in different guests on one host. */
typedef struct {
    MPI_Comm comm;
    int rank, size;
    bool has_neighbours, are_all_neighbours;
} team;

team team_of(MPI_Comm comm);

#endif
