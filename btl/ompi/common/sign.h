/* Works round a fault in Open MPI's operators for reductions. */
#ifndef XENSOCK_SIGN_H
#define XENSOCK_SIGN_H

#include "ompi/datatype/ompi_datatype.h"

/* Open MPI's operators compare MPI_UNSIGNED_LONG with a sign, and MPI_OFFSET without. */
static inline ompi_datatype_t *xs_with_right_sign(ompi_datatype_t *element)
{
    if (element->super.size != sizeof(int64_t)) {
        return element;
    }
    if (element == MPI_UNSIGNED_LONG) {
        return MPI_UINT64_T;
    }
    return element == MPI_OFFSET ? MPI_INT64_T : element;
}

#endif
