#include "call.h"

static const element *element_of(stream *s, MPI_Datatype type)
{
    for (;;) {
        const element *e = random_element(s, ANY_FAMILY);
        if (e->type == type) {
            return e;
        }
    }
}

static const element *random_field(stream *s, const plan *p)
{
    if (!reduces(p->collective)) {
        return random_element(s, ANY_FAMILY);
    }
    if (p->operator.kind == PREDEFINED) {
        return random_element(s, one_in(s, 5) ? PAIR : ANY_FAMILY & ~TEXT);
    }
    const MPI_Datatype types[] = {MPI_UINT8_T, MPI_UINT16_T, MPI_UINT32_T, MPI_UINT64_T};
    return element_of(s, types[below(s, LENGTH(types))]);
}

static record random_fields(stream *s, const plan *p)
{
    record r = {.field_count = 1, .grid = 1};
    if (p->has_derived_types && one_in(s, 2)) {
        r.field_count = between(s, 2, MOST_FIELDS);
    }
    for (int i = 0; i < r.field_count; i++) {
        r.fields[i] = random_field(s, p);
        r.grid = (int) larger(r.grid, r.fields[i]->alignment);
    }
    return r;
}

static int record_size(const record *r)
{
    int total = 0;
    for (int i = 0; i < r->field_count; i++) {
        int size;
        MPI_Type_size(r->fields[i]->type, &size);
        total += size;
    }
    return total;
}

/* Limits lie at powers of two, or a header below them, and some apply to a rank's share of the data. */
static int random_bytes(stream *s, const team *t, int most)
{
    enum { LONGEST_HEADER = 64 };
    int power = 1;
    for (int doublings = below(s, 24); doublings > 0; doublings--) {
        power = power <= most / 2 ? 2 * power : 8;
    }
    switch (below(s, 8)) {
    case 0:
        return one_in(s, 2) ? 0 : between(s, 1, 64);
    case 1:
    case 2:
        return between(s, power / 2, power);
    case 3:
        return (int) smaller(most, power * t->size + between(s, -1, 1));
    default:
        return (int) larger(1, power + between(s, -LONGEST_HEADER - 8, 16));
    }
}

static operation random_predefined(stream *s, const element *e, const team *t)
{
    for (;;) {
        const operation op = random_operation(s, e, MINLOC);
        if (op != PROD || t->size - 1 <= HEAVIEST_WORKLOAD) {
            return op;
        }
    }
}

/* Open MPI's own collectives fail on many derived types, so only the calls that xensock serves get those. */
static bool is_served(const team *t, collective which)
{
    return which == ALLTOALL ? t->size > 1 && t->are_all_neighbours : t->has_neighbours;
}

plan random_plan(stream *s, const team *t, int most_bytes)
{
    static const collective choices[] = {BARRIER, BCAST, BCAST, REDUCE, REDUCE, ALLREDUCE, ALLREDUCE, ALLREDUCE, ALLGATHER, ALLTOALL};
    plan p = {.collective = choices[below(s, LENGTH(choices))]};
    p.root = below(s, t->size);
    p.is_in_place = one_in(s, 3);
    p.has_derived_types = one_in(s, 2) && is_served(t, p.collective);
    if (reduces(p.collective) && one_in(s, 2)) {
        p.operator.kind = one_in(s, 3) ? USER_SUM : USER_COMPOSITION;
    } else if (reduces(p.collective)) {
        p.has_derived_types = false;
    }
    p.record = random_fields(s, &p);
    if (reduces(p.collective) && p.operator.kind == PREDEFINED) {
        p.operator.predefined = random_predefined(s, p.record.fields[0], t);
    }
    const int size = record_size(&p.record);
    const int bytes = random_bytes(s, t, has_block_for_each_rank(p.collective) ? most_bytes / 4 : most_bytes);
    p.records = (bytes + size - 1) / size;
    p.seed = split(s);
    return p;
}

plan plain_plan(stream *s, collective which, int root, int bytes)
{
    const element *e = element_of(s, reduces(which) ? MPI_DOUBLE : MPI_BYTE);
    return (plan) {
        .collective = which,
        .root = root,
        .record = {{e}, 1, e->alignment},
        .records = bytes / e->extent,
        .operator = {PREDEFINED, SUM},
        .seed = split(s),
    };
}
