/* Checks reductions, and applies them to data that may be unaligned or lack its padding. */
#include "reduction.h"

#include "ompi/datatype/ompi_datatype_internal.h"

static ompi_op_t *const operations[] = {
    [OMPI_OP_BASE_FORTRAN_MAX] = MPI_MAX,         [OMPI_OP_BASE_FORTRAN_MIN] = MPI_MIN,
    [OMPI_OP_BASE_FORTRAN_SUM] = MPI_SUM,         [OMPI_OP_BASE_FORTRAN_PROD] = MPI_PROD,
    [OMPI_OP_BASE_FORTRAN_LAND] = MPI_LAND,       [OMPI_OP_BASE_FORTRAN_BAND] = MPI_BAND,
    [OMPI_OP_BASE_FORTRAN_LOR] = MPI_LOR,         [OMPI_OP_BASE_FORTRAN_BOR] = MPI_BOR,
    [OMPI_OP_BASE_FORTRAN_LXOR] = MPI_LXOR,       [OMPI_OP_BASE_FORTRAN_BXOR] = MPI_BXOR,
    [OMPI_OP_BASE_FORTRAN_MAXLOC] = MPI_MAXLOC,   [OMPI_OP_BASE_FORTRAN_MINLOC] = MPI_MINLOC,
    [OMPI_OP_BASE_FORTRAN_REPLACE] = MPI_REPLACE, [OMPI_OP_BASE_FORTRAN_NO_OP] = MPI_NO_OP,
};

static bool is_defined(xs_reduction reduction)
{
    if (reduction.element->super.size == 0) {
        return false;
    }
    return reduction.op == MPI_REPLACE || reduction.op == MPI_NO_OP || xs_is_operator_defined(reduction);
}

int xs_reduction_for(ompi_op_t *op, ompi_datatype_t *type, xs_reduction *reduction)
{
    if (op == MPI_OP_NULL || !ompi_op_is_intrinsic(op)) {
        return MPI_ERR_OP;
    }
    const bool is_predefined = ompi_datatype_is_predefined(type);
    ompi_datatype_t *element = is_predefined ? type : ompi_datatype_get_single_predefined_type_from_args(type);
    if (element == NULL) {
        return MPI_ERR_TYPE;
    }
    *reduction = (xs_reduction){op, xs_with_right_sign(element)};
    return is_defined(*reduction) ? MPI_SUCCESS : MPI_ERR_OP;
}

bool xs_reduction_numbered(uint8_t op, uint8_t element, xs_reduction *reduction)
{
    if (op >= sizeof operations / sizeof *operations || element >= OMPI_DATATYPE_MPI_MAX_PREDEFINED) {
        return false;
    }
    *reduction = (xs_reduction){operations[op], (ompi_datatype_t *) ompi_datatype_basicDatatypes[element]};
    return reduction->op != NULL && reduction->element != NULL && is_defined(*reduction);
}

/* Pairs have padding, and a message need not be aligned. Padding never doubles an element's size. */
static __attribute__((noinline)) void reduce_copies(xs_reduction reduction, char *values, const char *operands, size_t size)
{
    _Alignas(max_align_t) char value_array[2 * XS_MAX_REDUCED], operand_array[2 * XS_MAX_REDUCED];
    const opal_datatype_t *element = &reduction.element->super;
    const size_t count = size / element->size;
    const xs_buffer value_buffer = xs_typed_buffer(value_array, count, element);
    const xs_buffer operand_buffer = xs_typed_buffer(operand_array, count, element);
    xs_scatter(&operand_buffer, operands, size);
    if (xs_is_array(values, reduction)) {
        xs_reduce_arrays(reduction, values, operand_array, (int) count);
        return;
    }
    xs_scatter(&value_buffer, values, size);
    xs_reduce_arrays(reduction, value_array, operand_array, (int) count);
    xs_gather(values, &value_buffer, size);
}

void xs_reduce(xs_reduction reduction, char *values, const char *operands, size_t size)
{
    const opal_datatype_t *element = &reduction.element->super;
    if (xs_is_array(values, reduction) && xs_is_array(operands, reduction)) {
        xs_reduce_arrays(reduction, values, operands, (int) ((uint32_t) size / (uint32_t) element->size));
    } else {
        reduce_copies(reduction, values, operands, size);
    }
}
