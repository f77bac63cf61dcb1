/* MPI_Alltoall, where links join all ranks. Elsewhere there is nothing to gain, as each block has only one receiver. */
#include "transfer.h"

enum {
    /* Blocks up to this size are all sent before any is received. A channel always gets the credit for one. */
    MAX_SENT_AHEAD = 8 << 10,
    /* For shorter blocks among more ranks, Open MPI has an algorithm that needs far fewer messages and links. */
    MIN_BLOCK_AMONG_MANY = 512,
    MANY_RANKS = 12
};

static int copy_own(xs_blocks input, xs_blocks output, int rank)
{
    const bool is_in_place = input.base == output.base && input.type == output.type;
    return is_in_place ? OMPI_SUCCESS : xs_copy_buffer(xs_blocks_at(output, rank, 1), xs_blocks_at(input, rank, 1));
}

static int send_all_then_receive(xs_module *module, xs_blocks input, xs_blocks output)
{
    const int size = ompi_comm_size(module->comm), rank = ompi_comm_rank(module->comm);
    int error = OMPI_SUCCESS;
    for (int distance = 1; distance < size && error == OMPI_SUCCESS; distance++) {
        const int to = (rank + distance) % size;
        error = xs_send_to(module, to, xs_blocks_at(input, to, 1));
    }
    if (error == OMPI_SUCCESS) {
        error = copy_own(input, output, rank);
    }
    for (int distance = 1; distance < size && error == OMPI_SUCCESS; distance++) {
        const int from = (rank + size - distance) % size;
        error = xs_receive_from(module, from, xs_blocks_at(output, from, 1));
    }
    return error;
}

/* Each rank is its partner's partner, so this works in place too. Those who would be their own in a step take the last rank. */
static int partner_in(int step, int rank, int size)
{
    const int odd_size = size - 1 + size % 2;
    if (rank == odd_size) {
        return step;
    }
    const int partner = (2 * step + odd_size - rank) % odd_size;
    return partner == rank ? odd_size : partner;
}

static int exchange_in_pairs(xs_module *module, xs_blocks input, xs_blocks output)
{
    const int size = ompi_comm_size(module->comm), rank = ompi_comm_rank(module->comm);
    int error = copy_own(input, output, rank);
    for (int step = 0; step < size - 1 + size % 2 && error == OMPI_SUCCESS; step++) {
        const int partner = partner_in(step, rank, size);
        if (partner < size) {
            error = xs_exchange(module, partner, xs_blocks_at(input, partner, 1), partner, xs_blocks_at(output, partner, 1));
        }
    }
    return error;
}

int xs_alltoall(const void *input, int input_count, ompi_datatype_t *input_type, void *output, int count,
                ompi_datatype_t *type, ompi_communicator_t *comm, mca_coll_base_module_t *base)
{
    xs_module *module = (xs_module *) base;
    const size_t block_size = (size_t) count * type->super.size;
    if (block_size == 0) {
        return OMPI_SUCCESS;
    }
    const bool is_short_among_many = block_size < MIN_BLOCK_AMONG_MANY && ompi_comm_size(comm) > MANY_RANKS;
    if (!module->topology.uses_only_links || is_short_among_many) {
        return XS_HAND_ON(module, alltoall, input, input_count, input_type, output, count, type, comm);
    }
    xs_count_call(&xs_served.alltoall);
    const xs_blocks received = {output, (size_t) count, type};
    const xs_blocks sent = input == MPI_IN_PLACE ? received : (xs_blocks){input, (size_t) input_count, input_type};
    return block_size <= MAX_SENT_AHEAD ? send_all_then_receive(module, sent, received) : exchange_in_pairs(module, sent, received);
}
