/* The step of which reductions are made: combining what arrives from one rank with what this one has. */
#ifndef XENSOCK_COLL_REDUCTION_H
#define XENSOCK_COLL_REDUCTION_H

#include "tree.h"

typedef struct {
    xs_module *module;
    ompi_op_t *op;
    ompi_datatype_t *type;
    xs_kernel kernel;
} xs_reduction;

/* The most bytes in one step, unless one element is longer. It bounds the memory for partial results. */
enum { XS_MAX_STEP = 4 << 20 };

typedef struct {
    int from;
    const void *operand;
    void *result; /* it may be the operand */
    size_t count;
    /* Meanwhile, this is sent to that rank, unless it is XS_NOBODY. It is the operand, or lies apart from the result. */
    int to;
    xs_buffer sent;
} xs_step;

/* The operand of the lower rank goes on the left. Where the operation commutes, the order may be another,
 * but it is the same on two ranks that send each other their operands. */
int xs_combine(const xs_reduction *reduction, const xs_step *step);

/* Whether the reduction can be done host by host. */
static inline bool xs_may_regroup(const xs_module *module, ompi_op_t *op)
{
    return module->topology.is_in_order || ompi_op_is_commute(op);
}

/* Returns how many elements make up about size bytes, and at least one. */
size_t xs_elements_in(const xs_reduction *reduction, size_t size);

/* Room for elements as the program lays them out. */
typedef struct {
    void *memory; /* from the pool, or NULL if there was none */
    char *buffer;
} xs_scratch;

xs_scratch xs_scratch_for(const ompi_datatype_t *type, size_t count);

/* reduce.c: reduces up a tree, into the root's result. Only the root needs one, as others can use scratch memory. */
int xs_gather_and_reduce(const xs_reduction *reduction, const xs_tree *tree, const void *operand, void *result,
                         bool has_result, size_t count);

#endif
