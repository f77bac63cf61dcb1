/* The reductions that Open MPI's own operators get wrong. */
#include "scenarios.h"

#include <limits.h>

void check_operators(void)
{
    enum { COUNT = 256 };
    unsigned long large = rank == 0 ? ULONG_MAX : 1;
    MPI_Allreduce(MPI_IN_PLACE, &large, 1, MPI_UNSIGNED_LONG, MPI_MAX, WORLD);
    require(large == ULONG_MAX, "MPI_MAX has compared MPI_UNSIGNED_LONG with a sign");

    MPI_Offset negative = rank == 0 ? -1 : 1;
    MPI_Allreduce(MPI_IN_PLACE, &negative, 1, MPI_OFFSET, MPI_MIN, WORLD);
    require(negative == -1, "MPI_MIN has compared MPI_OFFSET without a sign");

    uint8_t bytes[COUNT];
    memset(bytes, 200, sizeof bytes);
    MPI_Allreduce(MPI_IN_PLACE, bytes, COUNT, MPI_UINT8_T, MPI_SUM, WORLD);
    for (int i = 0; i < COUNT; i++) {
        require(bytes[i] == (uint8_t) (200 * ranks), "a sum of MPI_UINT8_T has not wrapped round");
    }
}
