/* Reductions whose result depends on the order of the operands, in its last bits or in the sign of a zero. */
#include "scenarios.h"

#include <math.h>
#include <unistd.h>

static double operand(MPI_Op op, int sender, int i)
{
    stream s = branch(branch((stream) {job_seed}, sender), i % PERIOD);
    if (op == MPI_MAX) {
        const double unordered[] = {0.0, -0.0, 0.0, -0.0, NAN, -NAN};
        return unordered[below(&s, LENGTH(unordered))];
    }
    const double magnitude = (double) (random_bits(&s) >> 11);
    return magnitude / (double) (UINT64_C(1) << below(&s, 20));
}

static uint64_t mix(uint64_t digest, uint64_t word)
{
    return random_bits(&(stream) {digest ^ word});
}

static uint64_t digest_of(const double *numbers, int count)
{
    uint64_t digest = 0;
    for (int i = 0; i < count; i++) {
        uint64_t word;
        memcpy(&word, &numbers[i], sizeof word);
        digest = mix(digest, word);
    }
    return digest;
}

static void check_sums(const double *sums, int count, int size)
{
    bool order_matters = false;
    for (int i = 0; i < smaller(count, PERIOD); i++) {
        double upwards = 0, downwards = 0;
        for (int sender = 0; sender < size; sender++) {
            upwards += operand(MPI_SUM, sender, i);
            downwards += operand(MPI_SUM, size - 1 - sender, i);
        }
        require(fabs(sums[i] - upwards) <= upwards * 1e-14, "a sum is off by more than rounding explains");
        order_matters |= upwards != downwards;
    }
    require(order_matters || count < PERIOD || size < 3, "these operands would give the same sum in any order");
}

/* It uses messages, because the collectives are what is under test. */
static void require_same_everywhere(const team *t, uint64_t digest)
{
    uint64_t previous;
    MPI_Sendrecv(&digest, 1, MPI_UINT64_T, (t->rank + 1) % t->size, 0, &previous, 1, MPI_UINT64_T, (t->rank + t->size - 1) % t->size, 0,
                 t->comm, MPI_STATUS_IGNORE);
    require(previous == digest, "two ranks got different bits from one MPI_Allreduce");
}

/* The ranks arrive in another order each time. */
static void dawdle(void)
{
    stream s = {(uint64_t) (MPI_Wtime() * 1e9) + (uint64_t) getpid()};
    if (one_in(&s, 3)) {
        usleep(below(&s, 500));
    }
}

static uint64_t digest_of_both(const team *t, MPI_Op op, int count)
{
    double *operands = allocate(count, sizeof(double)), *results = allocate(count, sizeof(double));
    for (int i = 0; i < count; i++) {
        operands[i] = i < PERIOD ? operand(op, t->rank, i) : operands[i - PERIOD];
    }
    dawdle();
    MPI_Allreduce(operands, results, count, MPI_DOUBLE, op, t->comm);
    if (op == MPI_SUM) {
        check_sums(results, count, t->size);
    }
    const uint64_t everywhere = digest_of(results, count);
    require_same_everywhere(t, everywhere);

    dawdle();
    MPI_Reduce(operands, results, count, MPI_DOUBLE, op, 0, t->comm);
    const uint64_t at_root = digest_of(results, count);
    release_all();
    return mix(mix(0, everywhere), at_root);
}

uint64_t digest_of_reductions(MPI_Comm comm, int most_bytes)
{
    const team t = team_of(comm);
    uint64_t digest = 0;
    for (int count = 1; count * (int) sizeof(double) <= most_bytes; count = 4 * count + 3) {
        digest = mix(digest, digest_of_both(&t, MPI_SUM, count));
        digest = mix(digest, digest_of_both(&t, MPI_MAX, count));
    }
    return digest;
}
