#include "team.h"

enum { MOST_RANKS = 32 };

typedef struct {
    char host;
    int guest;
} place;

static place places[MOST_RANKS];

void place_ranks(const char *placement)
{
    int placed = 0, guest = 0;
    for (const char *c = placement; *c != '\0' && placed < MOST_RANKS; c++) {
        if (*c == ',') {
            guest++;
        } else {
            places[placed] = (place) {*c, guest};
            placed++;
        }
    }
    require(placed == ranks, "the placement has another number of ranks than the job");
}

static place place_of(MPI_Comm comm, int member)
{
    MPI_Group members, world;
    MPI_Comm_group(comm, &members);
    MPI_Comm_group(WORLD, &world);
    int world_rank;
    MPI_Group_translate_ranks(members, 1, &member, world, &world_rank);
    MPI_Group_free(&members);
    MPI_Group_free(&world);
    return places[world_rank];
}

team team_of(MPI_Comm comm)
{
    team t = {.comm = comm, .are_all_neighbours = true};
    MPI_Comm_rank(comm, &t.rank);
    MPI_Comm_size(comm, &t.size);
    place members[MOST_RANKS];
    for (int i = 0; i < t.size; i++) {
        members[i] = place_of(comm, i);
        for (int earlier = 0; earlier < i; earlier++) {
            const bool are_neighbours = members[i].host == members[earlier].host && members[i].guest != members[earlier].guest;
            t.has_neighbours |= are_neighbours;
            t.are_all_neighbours &= are_neighbours;
        }
    }
    return t;
}
