/* A predefined operation on a predefined type, carried out by Open MPI's own operators. */
#ifndef XENSOCK_OSC_REDUCTION_H
#define XENSOCK_OSC_REDUCTION_H

#include "btl/ompi/common/cursor.h"

#include "ompi/mca/op/base/functions.h"
#include "ompi/op/op.h"

#include "btl/ompi/common/sign.h"

typedef struct {
    ompi_op_t *op;
    ompi_datatype_t *element;
} xs_reduction;

/* A put is an accumulate with this reduction. */
#define XS_COPY ((xs_reduction){MPI_REPLACE, MPI_BYTE})

/* Finds the one predefined type that type is made of. It returns an MPI error class unless op is defined on it. */
int xs_reduction_for(ompi_op_t *op, ompi_datatype_t *type, xs_reduction *reduction);

/* Does the same for the numbers in a command, and returns whether they are valid. */
bool xs_reduction_numbered(uint8_t op, uint8_t element, xs_reduction *reduction);

/* The most that xs_reduce takes at once. */
enum { XS_MAX_REDUCED = 8192 };

/* Combines operands into values. Both hold whole elements, without gaps.
 * The operation is neither MPI_REPLACE nor MPI_NO_OP. */
void xs_reduce(xs_reduction reduction, char *values, const char *operands, size_t size);

static inline bool xs_is_operator_defined(xs_reduction reduction)
{
    const int type = ompi_op_ddt_map[reduction.element->id];
    return ompi_op_is_intrinsic(reduction.op) && type >= 0 && reduction.op->o_func.intrinsic.fns[type] != NULL;
}

/* Whether elements without gaps, at that address, are an array as C lays it out. */
static inline bool xs_is_array(const void *bytes, xs_reduction reduction)
{
    const opal_datatype_t *element = &reduction.element->super;
    return (element->flags & OPAL_DATATYPE_FLAG_NO_GAPS) != 0 && ((uintptr_t) bytes & (element->align - 1)) == 0;
}

/* Both must pass xs_is_array. */
static inline void xs_reduce_arrays(xs_reduction reduction, void *values, const void *operands, int count)
{
    /* Open MPI's vector operators saturate a sum of short unsigned integers. Its plain ones wrap round, as C does. */
    const int type = ompi_op_ddt_map[reduction.element->id];
    if (reduction.op == MPI_SUM && (type == OMPI_OP_BASE_TYPE_UINT8_T || type == OMPI_OP_BASE_TYPE_UINT16_T)) {
        const ompi_op_base_handler_fn_t plain_sum = ompi_op_base_functions[OMPI_OP_BASE_FORTRAN_SUM][type];
        plain_sum((void *) operands, values, &count, &reduction.element, NULL);
    } else {
        ompi_op_reduce(reduction.op, (void *) operands, values, count, reduction.element);
    }
}

#endif
