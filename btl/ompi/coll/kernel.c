/* Chooses kernels. Nearly all are Open MPI's own operators. */
#include "kernel.h"

#include "btl/ompi/common/sign.h"

/* Open MPI's vector operators saturate a sum of short integers, but only in the elements that fill a vector,
 * and only on some processors. These wrap round, as C does. */
#define DEFINE_SUM(name, element) \
    static void name(const void *left, const void *right, void *result, int *count, ompi_datatype_t **type, \
                     ompi_op_base_module_t *module) \
    { \
        typedef element vector __attribute__((vector_size(32), aligned(1), may_alias)); \
        const element *a = left, *b = right; \
        element *sum = result; \
        const size_t length = (size_t) *count, step = sizeof(vector) / sizeof(element); \
        size_t i = 0; \
        for (; i + step <= length; i += step) { \
            *(vector *) (sum + i) = *(const vector *) (a + i) + *(const vector *) (b + i); \
        } \
        for (; i < length; i++) { \
            sum[i] = (element) (a[i] + b[i]); \
        } \
    }

DEFINE_SUM(sum_8_bits, uint8_t)
DEFINE_SUM(sum_16_bits, uint16_t)

xs_kernel xs_kernel_for(ompi_op_t *op, ompi_datatype_t *type)
{
    const size_t size = type->super.size;
    const bool is_array = ompi_datatype_is_predefined(type) && (type->super.flags & OPAL_DATATYPE_FLAG_NO_GAPS);
    if (!ompi_op_is_intrinsic(op) || !is_array || (size & (size - 1)) != 0) {
        return (xs_kernel){0};
    }
    type = xs_with_right_sign(type);
    const int kind = ompi_op_ddt_map[type->id];
    if (kind < 0) {
        return (xs_kernel){0};
    }
    if (op == MPI_SUM && kind <= OMPI_OP_BASE_TYPE_UINT16_T) {
        return (xs_kernel){size == 1 ? sum_8_bits : sum_16_bits, NULL, type};
    }
    return (xs_kernel){op->o_3buff_intrinsic.fns[kind], op->o_3buff_intrinsic.modules[kind], type};
}
