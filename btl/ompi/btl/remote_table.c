/* A repair for Open MPI 4.1.0 to 4.1.4. A window's table of where each rank is
 * lies in equal slices with each host's first rank, but those releases look for
 * an entry on the wrong host if the ranks do not divide evenly among three hosts
 * or more. They then write to another rank's memory. So once such a window is
 * made, its entries are moved to where they will be looked for. */
#include "remote.h"

#if BTL_VERSION == 310

#include "ompi/communicator/communicator.h"

/* They are in libmpi, which Open MPI's own tools may not have loaded. */
#pragma weak ompi_group_have_remote_peers
#pragma weak ompi_mpi_byte
#pragma weak ompi_mpi_info_null
#pragma weak ompi_mpi_op_bor
#pragma weak PMPI_Allgather
#pragma weak PMPI_Allreduce
#pragma weak PMPI_Barrier
#pragma weak PMPI_Comm_free
#pragma weak PMPI_Comm_split_type

typedef uint64_t entry;

/* own is NULL on all but each host's first rank. */
static int move_entries(MPI_Comm comm, entry *own, bool *is_first, entry *table)
{
    const size_t ranks = ompi_comm_size(comm), rank = ompi_comm_rank(comm);
    is_first[rank] = own != NULL;
    int rc = PMPI_Allgather(MPI_IN_PLACE, 0, MPI_BYTE, is_first, sizeof *is_first, MPI_BYTE, comm);
    size_t hosts = 0, host = 0;
    for (size_t r = 0; r < ranks; r++) {
        hosts += is_first[r];
        host += is_first[r] && r < rank;
    }
    if (rc != MPI_SUCCESS || hosts < 3 || ranks % hosts == 0) {
        return rc;
    }
    const size_t length = (ranks + hosts - 1) / hosts;
    for (size_t r = 0; own != NULL && r < ranks; r++) {
        table[r] = r / length == host ? own[r % length] : 0;
    }
    rc = PMPI_Allreduce(MPI_IN_PLACE, table, (int) (ranks * sizeof *table), MPI_BYTE, MPI_BOR, comm);
    for (size_t r = 0; own != NULL && r < ranks; r++) {
        if (r * hosts / ranks == host) {
            own[r % length] = table[r];
        }
    }
    return rc == MPI_SUCCESS ? PMPI_Barrier(comm) : rc;
}

int xs_repair_table(MPI_Comm comm, void *slice)
{
    if (ompi_comm_size(comm) < 4 || !ompi_group_have_remote_peers(comm->c_local_group)) {
        return OMPI_SUCCESS;
    }
    MPI_Comm neighbours;
    if (PMPI_Comm_split_type(comm, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &neighbours) != MPI_SUCCESS) {
        return OMPI_ERROR;
    }
    entry *own = ompi_comm_rank(neighbours) == 0 ? slice : NULL;
    PMPI_Comm_free(&neighbours);
    bool *is_first = xs_must(calloc(ompi_comm_size(comm), sizeof *is_first));
    entry *table = xs_must(calloc(ompi_comm_size(comm), sizeof *table));
    int rc = move_entries(comm, own, is_first, table);
    free(is_first);
    free(table);
    return rc == MPI_SUCCESS ? OMPI_SUCCESS : OMPI_ERROR;
}

#endif
