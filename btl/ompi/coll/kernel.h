/* A predefined operation on an array of a predefined type. It is safe to run on a ring, whose bytes may change. */
#ifndef XENSOCK_COLL_KERNEL_H
#define XENSOCK_COLL_KERNEL_H

#include "coll.h"

typedef struct {
    ompi_op_base_3buff_handler_fn_t function; /* NULL if the reduction has no kernel */
    ompi_op_base_module_t *module;
    ompi_datatype_t *type; /* its size is a power of two */
} xs_kernel;

xs_kernel xs_kernel_for(ompi_op_t *op, ompi_datatype_t *type);

/* Combines size bytes of aligned elements. The result may be either operand. */
static inline void xs_kernel_run(const xs_kernel *kernel, const void *left, const void *right, void *result, size_t size)
{
    ompi_datatype_t *type = kernel->type;
    int count = (int) (size >> __builtin_ctzll(type->super.size));
    kernel->function(left, right, result, &count, &type, kernel->module);
}

#endif
