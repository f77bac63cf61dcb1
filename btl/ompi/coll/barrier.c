/* MPI_Barrier, by recursive doubling with empty messages. With several hosts, only their leaders do that. */
#include "cube.h"
#include "tree.h"

#define NOTHING xs_plain_buffer(NULL, 0)

static int meet(xs_module *module, const xs_team *team)
{
    const xs_cube cube = xs_cube_in(team);
    if (cube.corner == XS_NOBODY) {
        return xs_exchange(module, cube.twin, NOTHING, cube.twin, NOTHING);
    }
    int error = cube.twin != XS_NOBODY ? xs_receive_from(module, cube.twin, NOTHING) : OMPI_SUCCESS;
    for (int bit = 1; bit < cube.size && error == OMPI_SUCCESS; bit *= 2) {
        const int partner = xs_cube_partner(&cube, bit);
        error = xs_exchange(module, partner, NOTHING, partner, NOTHING);
    }
    if (cube.twin != XS_NOBODY && error == OMPI_SUCCESS) {
        error = xs_send_to(module, cube.twin, NOTHING);
    }
    return error;
}

static int meet_through_leaders(xs_module *module)
{
    xs_tree tree;
    int error = OMPI_SUCCESS;
    xs_tree_from_leader(&tree, &module->topology, 0);
    for (int i = tree.child_count - 1; i >= 0 && error == OMPI_SUCCESS; i--) {
        error = xs_receive_from(module, tree.children[i], NOTHING);
    }
    if (error == OMPI_SUCCESS) {
        error = tree.parent == XS_NOBODY ? meet(module, &module->topology.leaders) : xs_send_to(module, tree.parent, NOTHING);
    }
    return error == OMPI_SUCCESS ? xs_spread(module, &tree, NOTHING) : error;
}

int xs_barrier(ompi_communicator_t *comm, mca_coll_base_module_t *base)
{
    xs_module *module = (xs_module *) base;
    xs_count_call(&xs_served.barrier);
    return module->topology.leaders.size == 1 ? meet(module, &module->topology.host) : meet_through_leaders(module);
}
