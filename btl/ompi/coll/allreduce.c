/* MPI_Allreduce. Each element of the result is either computed by one rank and copied to the others, or computed
 * by all from the same operands in the same order. So all ranks get the same bits. */
#include "cube.h"
#include "reduction.h"

/* From so many bytes on, two ranks each reduce a half, which saves more than the extra step costs. */
enum { MIN_HALVED_ON_LINK = 8 << 10, MIN_HALVED = 64 << 10 };

/* In a team that does not fill a cube, the twins would move all the data twice more. A ring is better once its blocks are this long. */
enum { MIN_BLOCK_IN_RING = 8 << 10 };

/* The elements that a rank is working on. */
typedef struct {
    const char *operand;
    char *result;
    size_t count;
} slice;

static slice part_of(const xs_reduction *reduction, slice whole, size_t first, size_t count)
{
    return (slice){xs_element(whole.operand, first, reduction->type), xs_element(whole.result, first, reduction->type), count};
}

static xs_buffer operand_of(const xs_reduction *reduction, slice part)
{
    return xs_buffer_of(part.operand, part.count, reduction->type);
}

static xs_buffer result_of(const xs_reduction *reduction, slice part)
{
    return xs_buffer_of(part.result, part.count, reduction->type);
}

/* All corners that hold the same slice must give the same answer. In the last step there are only two. */
static bool is_worth_halving(const xs_reduction *reduction, const xs_cube *cube, int bit, size_t count)
{
    const xs_topology *topology = &reduction->module->topology;
    const size_t size = count * reduction->type->super.size;
    if (size < (topology->uses_only_links ? MIN_HALVED_ON_LINK : MIN_HALVED) || count < 2) {
        return false;
    }
    /* In the last step, halving moves as many bytes. It only shares the arithmetic, which is free on a ring. */
    const bool is_last_step = 2 * bit == cube->size;
    return !(is_last_step && reduction->kernel.function != NULL && topology->routes[xs_cube_partner(cube, bit)].uses_link);
}

static int reduce_by_doubling(const xs_reduction *reduction, const xs_cube *cube, int bit, slice whole)
{
    int error = OMPI_SUCCESS;
    for (; bit < cube->size && error == OMPI_SUCCESS; bit *= 2) {
        const int partner = xs_cube_partner(cube, bit);
        error = xs_combine(reduction, &(xs_step){partner, whole.operand, whole.result, whole.count, partner, operand_of(reduction, whole)});
        whole.operand = whole.result;
    }
    return error;
}

/* Reduces a slice among the corners that differ in this bit or higher ones. Two partners each keep one half, finish
 * it with the others who have kept that half, and swap the results. This is Rabenseifner's algorithm. */
static int reduce_in_cube(const xs_reduction *reduction, const xs_cube *cube, int bit, slice whole)
{
    if (bit == cube->size || !is_worth_halving(reduction, cube, bit, whole.count)) {
        return reduce_by_doubling(reduction, cube, bit, whole);
    }
    const int partner = xs_cube_partner(cube, bit);
    const size_t half = whole.count / 2;
    const slice lower = part_of(reduction, whole, 0, half), upper = part_of(reduction, whole, half, whole.count - half);
    const slice kept = cube->corner & bit ? upper : lower, given = cube->corner & bit ? lower : upper;
    int error = xs_combine(reduction, &(xs_step){partner, kept.operand, kept.result, kept.count, partner, operand_of(reduction, given)});
    if (error == OMPI_SUCCESS) {
        error = reduce_in_cube(reduction, cube, 2 * bit, (slice){kept.result, kept.result, kept.count});
    }
    if (error == OMPI_SUCCESS) {
        error = xs_exchange(reduction->module, partner, result_of(reduction, kept), partner, result_of(reduction, given));
    }
    return error;
}

/* Returns one of as many blocks as the team has members, counting backwards from this rank's own. */
static slice block_before(const xs_reduction *reduction, const xs_team *team, slice whole, int distance)
{
    const size_t members = (size_t) team->size, index = (size_t) (team->self + 2 * team->size - distance) % members;
    const size_t first = whole.count * index / members;
    return part_of(reduction, whole, first, whole.count * (index + 1) / members - first);
}

/* Each block goes round once to be reduced, and once more to be copied. The operation must commute. */
static int reduce_in_ring(const xs_reduction *reduction, const xs_team *team, slice whole)
{
    const int next = team->ranks[(team->self + 1) % team->size];
    const int previous = team->ranks[(team->self + team->size - 1) % team->size];
    xs_buffer sent = operand_of(reduction, block_before(reduction, team, whole, 0));
    int error = OMPI_SUCCESS;
    for (int step = 1; step < 2 * team->size - 1 && error == OMPI_SUCCESS; step++) {
        const slice block = block_before(reduction, team, whole, step);
        if (step < team->size) {
            error = xs_combine(reduction, &(xs_step){previous, block.operand, block.result, block.count, next, sent});
        } else {
            error = xs_exchange(reduction->module, next, sent, previous, result_of(reduction, block));
        }
        sent = result_of(reduction, block);
    }
    return error;
}

static bool suits_ring(const xs_reduction *reduction, const xs_cube *cube, size_t count)
{
    return cube->pair_count > 0 && ompi_op_is_commute(reduction->op) &&
           count / (size_t) cube->team->size * reduction->type->super.size >= MIN_BLOCK_IN_RING;
}

/* The team has at least two members. */
static int reduce_in_team(const xs_reduction *reduction, const xs_team *team, slice whole)
{
    const xs_cube cube = xs_cube_in(team);
    if (suits_ring(reduction, &cube, whole.count)) {
        return reduce_in_ring(reduction, team, whole);
    }
    if (cube.twin == XS_NOBODY) {
        return reduce_in_cube(reduction, &cube, 1, whole);
    }
    if (cube.corner == XS_NOBODY) {
        const int error = xs_send_to(reduction->module, cube.twin, operand_of(reduction, whole));
        return error == OMPI_SUCCESS ? xs_receive_from(reduction->module, cube.twin, result_of(reduction, whole)) : error;
    }
    int error = xs_combine(reduction, &(xs_step){cube.twin, whole.operand, whole.result, whole.count, .to = XS_NOBODY});
    if (error == OMPI_SUCCESS) {
        error = reduce_in_cube(reduction, &cube, 1, (slice){whole.result, whole.result, whole.count});
    }
    return error == OMPI_SUCCESS ? xs_send_to(reduction->module, cube.twin, result_of(reduction, whole)) : error;
}

static int reduce_through_leaders(const xs_reduction *reduction, slice whole)
{
    xs_tree tree;
    const xs_topology *topology = &reduction->module->topology;
    xs_tree_from_leader(&tree, topology, whole.count * reduction->type->super.size);
    int error = xs_gather_and_reduce(reduction, &tree, whole.operand, whole.result, true, whole.count);
    if (tree.parent == XS_NOBODY && error == OMPI_SUCCESS) {
        const char *of_host = tree.child_count > 0 ? whole.result : whole.operand;
        error = reduce_in_team(reduction, &topology->leaders, (slice){of_host, whole.result, whole.count});
    }
    return error == OMPI_SUCCESS ? xs_spread(reduction->module, &tree, result_of(reduction, whole)) : error;
}

int xs_allreduce(const void *input, void *output, int count, ompi_datatype_t *type, ompi_op_t *op,
                 ompi_communicator_t *comm, mca_coll_base_module_t *base)
{
    xs_module *module = (xs_module *) base;
    const size_t size = (size_t) count * type->super.size;
    if (size == 0) {
        return OMPI_SUCCESS;
    }
    if (!xs_may_regroup(module, op)) {
        return XS_HAND_ON(module, allreduce, input, output, count, type, op, comm);
    }
    xs_count_call(&xs_served.allreduce);
    const xs_topology *topology = &module->topology;
    const xs_reduction reduction = {module, op, type, xs_kernel_for(op, type)};
    const slice whole = {input == MPI_IN_PLACE ? output : input, output, (size_t) count};
    const size_t most = size <= XS_MAX_STEP ? whole.count : xs_elements_in(&reduction, XS_MAX_STEP);
    int error = OMPI_SUCCESS;
    for (size_t done = 0; done < whole.count && error == OMPI_SUCCESS; done += most) {
        const slice part = part_of(&reduction, whole, done, MIN(whole.count - done, most));
        if (topology->leaders.size == 1) {
            error = reduce_in_team(&reduction, &topology->host, part);
        } else {
            error = reduce_through_leaders(&reduction, part);
        }
    }
    return error;
}
