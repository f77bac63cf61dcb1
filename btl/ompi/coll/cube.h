/* A hypercube in a team, for recursive doubling. Its size is a power of two. If the team is larger, its
 * first members form pairs, and the first of each pair stays outside and lets the second act for it. */
#ifndef XENSOCK_COLL_CUBE_H
#define XENSOCK_COLL_CUBE_H

#include "transfer.h"

typedef struct {
    const xs_team *team;
    int size, pair_count;
    int corner; /* this rank's, or XS_NOBODY outside the cube */
    int twin;   /* the other rank of its pair, or XS_NOBODY */
} xs_cube;

static inline xs_cube xs_cube_in(const xs_team *team)
{
    const int size = 1 << (31 - __builtin_clz((unsigned) team->size));
    const int pair_count = team->size - size;
    if (team->self >= 2 * pair_count) {
        return (xs_cube){team, size, pair_count, team->self - pair_count, XS_NOBODY};
    }
    const int corner = team->self % 2 == 1 ? team->self / 2 : XS_NOBODY;
    return (xs_cube){team, size, pair_count, corner, team->ranks[team->self ^ 1]};
}

/* Returns the index in the team at which a corner's members begin. The cube's size stands for the team's end. */
static inline int xs_cube_first_member(const xs_cube *cube, int corner)
{
    return corner + MIN(corner, cube->pair_count);
}

/* Returns the rank whose corner differs from this rank's in one bit. */
static inline int xs_cube_partner(const xs_cube *cube, int bit)
{
    return cube->team->ranks[xs_cube_first_member(cube, (cube->corner ^ bit) + 1) - 1];
}

#endif
