/* MPI_Allgather. With several hosts, each leader collects its host's blocks, the leaders exchange
 * those, and each passes the whole result round its host. */
#include "cube.h"
#include "pool.h"
#include "tree.h"

/* A team that does not fill a cube passes long blocks round a ring, where no member sends any block twice. */
enum { MIN_BLOCK_IN_RING = 16 << 10 };

/* Sorting moves so many bytes of a block at a time, by way of the stack. */
enum { SORTED_PIECE = 8 << 10 };

/* The result as it grows. Its blocks lie host by host. */
typedef struct {
    xs_module *module;
    xs_blocks blocks;
    /* This rank's own block is sent from the input if that is still possible, as copying it first would delay the others. */
    int own_place;
    xs_buffer input;
    bool holds_own;
} gathering;

/* Members of a team, each of which begins with a run of blocks. */
typedef struct {
    const xs_team *team;
    const int *starts; /* of the runs, and the end of the last; NULL if each has one block */
} owners;

static xs_buffer blocks_of(const gathering *g, owners members, int first, int end)
{
    const int from = members.starts != NULL ? members.starts[first] : first;
    const int to = members.starts != NULL ? members.starts[end] : end;
    return xs_blocks_at(g->blocks, from, to - from);
}

static int place_own(gathering *g)
{
    const bool held_own = g->holds_own;
    g->holds_own = true;
    return held_own ? OMPI_SUCCESS : xs_copy_buffer(xs_blocks_at(g->blocks, g->own_place, 1), g->input);
}

static int exchange(gathering *g, int to, xs_buffer sent, int from, xs_buffer received)
{
    const int error = xs_exchange(g->module, to, g->holds_own ? sent : g->input, from, received);
    return error == OMPI_SUCCESS ? place_own(g) : error;
}

static int gather_in_ring(gathering *g, owners members)
{
    const int size = members.team->size, self = members.team->self;
    const int next = members.team->ranks[(self + 1) % size], previous = members.team->ranks[(self + size - 1) % size];
    int error = OMPI_SUCCESS;
    for (int step = 0; step < size - 1 && error == OMPI_SUCCESS; step++) {
        const int sent = (self + size - step) % size, received = (sent + size - 1) % size;
        error = exchange(g, next, blocks_of(g, members, sent, sent + 1), previous, blocks_of(g, members, received, received + 1));
    }
    return error;
}

/* Returns the blocks of the corners that differ from this one only below the bit. */
static xs_buffer blocks_below(const gathering *g, owners members, const xs_cube *cube, int corner, int bit)
{
    const int first = corner & -bit;
    return blocks_of(g, members, xs_cube_first_member(cube, first), xs_cube_first_member(cube, first + bit));
}

static int gather_by_doubling(gathering *g, owners members, const xs_cube *cube)
{
    int error = OMPI_SUCCESS;
    for (int bit = 1; bit < cube->size && error == OMPI_SUCCESS; bit *= 2) {
        const int partner = xs_cube_partner(cube, bit);
        const xs_buffer held = blocks_below(g, members, cube, cube->corner, bit);
        error = exchange(g, partner, held, partner, blocks_below(g, members, cube, cube->corner ^ bit, bit));
    }
    return error;
}

/* Two twins swap their own blocks first. The one outside the cube gets those before and after them in the end. */
static int gather_with_twin(gathering *g, owners members, const xs_cube *cube)
{
    const int self = members.team->self, first = self & -2, twin = self ^ 1;
    const xs_buffer before = blocks_of(g, members, 0, first), after = blocks_of(g, members, first + 2, members.team->size);
    const bool is_outside = cube->corner == XS_NOBODY;
    int error = exchange(g, cube->twin, blocks_of(g, members, self, self + 1), cube->twin, blocks_of(g, members, twin, twin + 1));
    if (error == OMPI_SUCCESS && !is_outside) {
        error = gather_by_doubling(g, members, cube);
    }
    if (error == OMPI_SUCCESS && first > 0) {
        error = is_outside ? xs_receive_from(g->module, cube->twin, before) : xs_send_to(g->module, cube->twin, before);
    }
    if (error == OMPI_SUCCESS) {
        error = is_outside ? xs_receive_from(g->module, cube->twin, after) : xs_send_to(g->module, cube->twin, after);
    }
    return error;
}

static int gather_in_team(gathering *g, owners members)
{
    const int size = members.team->size;
    const xs_cube cube = xs_cube_in(members.team);
    if (cube.size < size && (size == 3 || blocks_of(g, members, 0, size).size / (size_t) size >= MIN_BLOCK_IN_RING)) {
        return gather_in_ring(g, members);
    }
    return cube.twin == XS_NOBODY ? gather_by_doubling(g, members, &cube) : gather_with_twin(g, members, &cube);
}

/* Collects the host's blocks up a binomial tree. */
static int gather_at_leader(gathering *g)
{
    const xs_team *host = &g->module->topology.host;
    int error = place_own(g);
    for (int bit = 1; bit < host->size && error == OMPI_SUCCESS; bit *= 2) {
        const int left = host->size - host->self;
        if (host->self & bit) {
            return xs_send_to(g->module, host->ranks[host->self - bit], xs_blocks_at(g->blocks, g->own_place, MIN(bit, left)));
        }
        if (bit < left) {
            const xs_buffer subtree = xs_blocks_at(g->blocks, g->own_place + bit, MIN(bit, left - bit));
            error = xs_receive_from(g->module, host->ranks[host->self + bit], subtree);
        }
    }
    return error;
}

static int gather_through_leaders(gathering *g)
{
    xs_tree tree;
    const xs_topology *topology = &g->module->topology;
    const xs_buffer result = xs_blocks_at(g->blocks, 0, ompi_comm_size(g->module->comm));
    int error = gather_at_leader(g);
    if (error == OMPI_SUCCESS && topology->host.self == 0) {
        error = gather_in_team(g, (owners){&topology->leaders, topology->host_starts});
    }
    xs_tree_from_leader(&tree, topology, result.size);
    return error == OMPI_SUCCESS ? xs_spread(g->module, &tree, result) : error;
}

static int place_of(const xs_topology *topology, int rank)
{
    return topology->host_starts[topology->routes[rank].host] + topology->routes[rank].index;
}

/* The output has gaps, so the result grows in other memory. */
static int gather_and_unpack(gathering *g, size_t block_size)
{
    const int size = ompi_comm_size(g->module->comm);
    const xs_blocks output = g->blocks;
    char *by_host = xs_pool_get((size_t) size * block_size);
    if (by_host == NULL) {
        return OMPI_ERR_OUT_OF_RESOURCE;
    }
    g->blocks = (xs_blocks){by_host, block_size, MPI_BYTE};
    int error = gather_through_leaders(g);
    for (int rank = 0; rank < size && error == OMPI_SUCCESS; rank++) {
        error = xs_copy_buffer(xs_blocks_at(output, rank, 1), xs_blocks_at(g->blocks, place_of(&g->module->topology, rank), 1));
    }
    xs_pool_put(by_host);
    return error;
}

/* Moves a piece of each block in one cycle of the permutation to its rank's place. The pieces lie a block apart. */
static void rotate(const xs_topology *topology, int first, char *pieces, size_t block_size, size_t size)
{
    char saved[SORTED_PIECE];
    int rank = first;
    memcpy(saved, pieces + (size_t) first * block_size, size);
    for (int place = place_of(topology, rank); place != first; place = place_of(topology, rank)) {
        memcpy(pieces + (size_t) rank * block_size, pieces + (size_t) place * block_size, size);
        rank = place;
    }
    memcpy(pieces + (size_t) rank * block_size, saved, size);
}

/* Puts blocks that lie host by host into the order of their ranks. */
static void sort_in_place(const xs_topology *topology, char *blocks, int count, size_t block_size)
{
    bool *has_moved = xs_check_alloc(calloc((size_t) count, sizeof(bool)));
    for (int first = 0; first < count; first++) {
        if (has_moved[first] || place_of(topology, first) == first) {
            continue;
        }
        for (size_t offset = 0; offset < block_size; offset += SORTED_PIECE) {
            rotate(topology, first, blocks + offset, block_size, MIN(block_size - offset, SORTED_PIECE));
        }
        for (int rank = first; !has_moved[rank]; rank = place_of(topology, rank)) {
            has_moved[rank] = true;
        }
    }
    free(has_moved);
}

/* The hosts' ranks are interleaved, so the blocks arrive in another order than the output's. */
static int gather_and_sort(gathering *g)
{
    const int size = ompi_comm_size(g->module->comm);
    const xs_buffer output = xs_blocks_at(g->blocks, 0, size);
    const size_t block_size = output.size / (size_t) size;
    g->holds_own = false;
    if (output.type != NULL) {
        return gather_and_unpack(g, block_size);
    }
    const int error = gather_through_leaders(g);
    if (error == OMPI_SUCCESS) {
        sort_in_place(&g->module->topology, output.base, size, block_size);
    }
    return error;
}

int xs_allgather(const void *input, int input_count, ompi_datatype_t *input_type, void *output, int count,
                 ompi_datatype_t *type, ompi_communicator_t *comm, mca_coll_base_module_t *base)
{
    xs_module *module = (xs_module *) base;
    if ((size_t) count * type->super.size == 0) {
        return OMPI_SUCCESS;
    }
    xs_count_call(&xs_served.allgather);
    const xs_topology *topology = &module->topology;
    const int rank = ompi_comm_rank(comm);
    gathering g = {module, {output, (size_t) count, type}, place_of(topology, rank), .holds_own = input == MPI_IN_PLACE};
    g.input = g.holds_own ? xs_blocks_at(g.blocks, rank, 1) : xs_buffer_of(input, (size_t) input_count, input_type);
    if (topology->leaders.size == 1) {
        return gather_in_team(&g, (owners){&topology->host, NULL});
    }
    return topology->is_in_order ? gather_through_leaders(&g) : gather_and_sort(&g);
}
