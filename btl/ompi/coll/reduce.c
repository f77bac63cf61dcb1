/* MPI_Reduce. A rank takes its children in a fixed order, whichever is ready first, so every run gives the same bits. */
#include "reduction.h"

#include "pool.h"

static int reduce_segment(const xs_reduction *reduction, const xs_tree *tree, const void *operand, void *result, size_t count)
{
    xs_step step = {.operand = operand, .result = result, .count = count, .to = XS_NOBODY};
    for (int i = tree->child_count - 1; i >= 0; i--) {
        step.from = tree->children[i];
        const int error = xs_combine(reduction, &step);
        if (error != OMPI_SUCCESS) {
            return error;
        }
        step.operand = result;
    }
    if (tree->parent == XS_NOBODY) {
        return OMPI_SUCCESS;
    }
    return xs_send_to(reduction->module, tree->parent, xs_buffer_of(step.operand, count, reduction->type));
}

int xs_gather_and_reduce(const xs_reduction *reduction, const xs_tree *tree, const void *operand, void *result,
                         bool has_result, size_t count)
{
    const ompi_datatype_t *type = reduction->type;
    const size_t most = count * type->super.size <= tree->segment ? count : xs_elements_in(reduction, tree->segment);
    xs_scratch scratch = {0};
    if (!has_result && tree->child_count > 0) {
        scratch = xs_scratch_for(type, most);
        if (scratch.memory == NULL) {
            return OMPI_ERR_OUT_OF_RESOURCE;
        }
    }
    int error = OMPI_SUCCESS;
    for (size_t done = 0; done < count && error == OMPI_SUCCESS; done += most) {
        char *partial = has_result ? xs_element(result, done, type) : scratch.buffer;
        error = reduce_segment(reduction, tree, xs_element(operand, done, type), partial, MIN(count - done, most));
    }
    xs_pool_put(scratch.memory);
    return error;
}

/* Two ranks on a link need no tree, and with a kernel no segments either. */
static int reduce_pair(const xs_reduction *reduction, const void *operand, void *result, size_t count, int root)
{
    if (root != ompi_comm_rank(reduction->module->comm)) {
        return xs_send_to(reduction->module, root, xs_buffer_of(operand, count, reduction->type));
    }
    return xs_combine(reduction, &(xs_step){1 - root, operand, result, count, .to = XS_NOBODY});
}

int xs_reduce(const void *input, void *output, int count, ompi_datatype_t *type, ompi_op_t *op, int root,
              ompi_communicator_t *comm, mca_coll_base_module_t *base)
{
    xs_module *module = (xs_module *) base;
    const size_t size = (size_t) count * type->super.size;
    if (size == 0) {
        return OMPI_SUCCESS;
    }
    if (!xs_may_regroup(module, op)) {
        return XS_HAND_ON(module, reduce, input, output, count, type, op, root, comm);
    }
    xs_count_call(&xs_served.reduce);
    const xs_reduction reduction = {module, op, type, xs_kernel_for(op, type)};
    const void *operand = input == MPI_IN_PLACE ? output : input;
    if (ompi_comm_size(comm) == 2 && module->topology.uses_only_links && reduction.kernel.function != NULL) {
        return reduce_pair(&reduction, operand, output, (size_t) count, root);
    }
    xs_tree tree;
    xs_tree_from_root(&tree, &module->topology, root, size);
    return xs_gather_and_reduce(&reduction, &tree, operand, output, root == ompi_comm_rank(comm), (size_t) count);
}
