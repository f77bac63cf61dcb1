#include "operator.h"

static MPI_Op user_sum, user_composition;

/* What a user function needs to find the elements of one copy of its datatype. */
static _Thread_local struct {
    MPI_Datatype type;
    const shape *shape;
    const slot *slots;
} current;

/* The upper and the lower half of a number are a and b of the map from x to ax + b. */
static uint64_t compose(const element *e, uint64_t first, uint64_t second)
{
    const int half = 4 * e->number_size;
    const uint64_t mask = (UINT64_C(1) << half) - 1;
    const uint64_t factor = (second >> half) * (first >> half);
    const uint64_t term = (second >> half) * (first & mask) + (second & mask);
    return (factor & mask) << half | (term & mask);
}

value apply(operator op, const element *e, value left, value right)
{
    if (op.kind == USER_COMPOSITION) {
        return (value) {.integer = compose(e, left.integer, right.integer)};
    }
    return combine(e, op.kind == USER_SUM ? SUM : op.predefined, left, right);
}

static void apply_to_copies(operator_kind kind, const uint8_t *in, uint8_t *in_out, int copies, MPI_Datatype type)
{
    if (type != current.type) {
        complain("a user function was given another datatype than the call's");
        abort_job();
    }
    for (int copy = 0; copy < copies; copy++) {
        for (int i = 0; i < current.shape->elements; i++) {
            const element *e = current.slots[i].element;
            const ptrdiff_t at = copy * current.shape->extent + current.slots[i].offset;
            const value result = apply((operator) {.kind = kind}, e, load_value(e, in + at), load_value(e, in_out + at));
            store_value(e, in_out + at, result);
        }
    }
}

static void sum_function(void *in, void *in_out, int *copies, MPI_Datatype *type)
{
    apply_to_copies(USER_SUM, in, in_out, *copies, *type);
}

static void composition_function(void *in, void *in_out, int *copies, MPI_Datatype *type)
{
    apply_to_copies(USER_COMPOSITION, in, in_out, *copies, *type);
}

void create_user_operators(void)
{
    MPI_Op_create(sum_function, true, &user_sum);
    MPI_Op_create(composition_function, false, &user_composition);
}

void free_user_operators(void)
{
    MPI_Op_free(&user_sum);
    MPI_Op_free(&user_composition);
}

const char *operator_name(operator op)
{
    if (op.kind == PREDEFINED) {
        return operation_name(op.predefined);
    }
    return op.kind == USER_SUM ? "the program's sum" : "the program's composition";
}

MPI_Op operator_for(operator op, const buffer *b)
{
    if (op.kind == PREDEFINED) {
        return operation_handle(op.predefined);
    }
    current.type = b->typed.type;
    current.shape = b->layout->blocks[0].shape;
    current.slots = b->slots;
    return op.kind == USER_SUM ? user_sum : user_composition;
}

static workload workload_of(operation op, int size)
{
    if (op == PROD) {
        return (workload) {.products = size - 1};
    }
    return (workload) {.sums = op == SUM ? HEAVIEST_WORKLOAD : 0};
}

/* Open MPI's own components get some of the calls, and their operators mistake the sign of two
 * types and saturate short sums. The scenario "operators" has the values that show this. */
static uint64_t spare_open_mpi(operation op, const element *e, uint64_t integer)
{
    if (e->type == MPI_UNSIGNED_LONG || e->type == MPI_OFFSET) {
        return op == MAX || op == MIN ? integer >> 1 : integer;
    }
    const bool may_saturate = op == SUM && e->encoding == UNSIGNED && e->number_size <= 2;
    return may_saturate ? integer >> HEAVIEST_WORKLOAD : integer;
}

value random_operand(stream *s, operator op, const element *e, int size)
{
    if (op.kind != PREDEFINED) {
        /* With an even factor, a composition would forget its earlier operands. */
        const uint64_t odd_factor = UINT64_C(1) << 4 * e->number_size;
        const uint64_t bits = random_bits(s) >> (64 - 8 * e->number_size);
        return (value) {.integer = bits | odd_factor};
    }
    value v = random_value(s, e, workload_of(op.predefined, size));
    v.integer = spare_open_mpi(op.predefined, e, v.integer);
    return v;
}
