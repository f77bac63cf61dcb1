#include "call.h"

const char *const collective_names[COLLECTIVES] = {"barrier", "bcast", "reduce", "allreduce", "allgather", "alltoall"};

/* The branches of a plan's seed. */
enum { DATA, SHARED_LAYOUT, OWN_CHOICES };

static const element *field_at(const plan *p, int entry)
{
    return p->record.fields[entry % p->record.field_count];
}

/* Only an all-to-all has different data for each receiver. */
static pattern contribution(const call *c, int sender, int receiver)
{
    const plan *p = &c->plan;
    stream s = branch(branch(p->seed, DATA), sender * c->team.size + receiver);
    const pattern data = new_pattern(&p->record, p->records);
    for (int i = 0; i < data.length; i++) {
        const element *e = field_at(p, i);
        const value v = reduces(p->collective) ? random_operand(&s, p->operator, e, c->team.size) : random_value(&s, e, (workload) {0});
        store_value(e, data.entries[i], v);
    }
    return data;
}

static pattern reduction(const call *c)
{
    const pattern result = contribution(c, 0, 0);
    for (int sender = 1; sender < c->team.size; sender++) {
        const pattern operand = contribution(c, sender, 0);
        for (int i = 0; i < result.length; i++) {
            const element *e = field_at(&c->plan, i);
            const value v = apply(c->plan.operator, e, load_value(e, result.entries[i]), load_value(e, operand.entries[i]));
            store_value(e, result.entries[i], v);
        }
    }
    return result;
}

/* Returns a layout whose blocks can follow each other without overlapping. */
static const shape *block_layout(stream *s, const plan *p)
{
    if (!p->has_derived_types) {
        return contiguous_shape(basic_shape(p->record.fields[0]), p->records);
    }
    const block drawn = random_layout(s, &p->record, p->records)->blocks[0];
    const shape *type = drawn.shape;
    const ptrdiff_t span = type->high - type->low;
    if (type->constructor == STRUCT || span > type->extent) {
        const ptrdiff_t grid = p->record.grid;
        type = resized_shape(type, type->low, (span + grid - 1) / grid * grid);
    }
    return contiguous_shape(type, drawn.copies);
}

static void prepare_bcast(call *c, stream *own)
{
    const pattern data = contribution(c, c->plan.root, 0);
    c->has_receive = true;
    c->receive = new_buffer(own, block_layout(own, &c->plan), 1);
    if (c->team.rank == c->plan.root) {
        provide(&c->receive, 0, &data);
    }
    expect(&c->receive, 0, &data);
}

static void prepare_reduction(call *c, stream *own)
{
    const plan *p = &c->plan;
    stream shared = branch(p->seed, SHARED_LAYOUT);
    const shape *layout = block_layout(&shared, p);
    const bool gets_result = p->collective == ALLREDUCE || c->team.rank == p->root;
    c->has_send = !(gets_result && p->is_in_place);
    c->has_receive = gets_result || one_in(own, 2);
    if (c->has_send) {
        c->send = new_buffer(own, layout, 1);
    }
    if (c->has_receive) {
        c->receive = new_buffer(own, layout, 1);
    }
    const pattern operand = contribution(c, c->team.rank, 0);
    provide(c->has_send ? &c->send : &c->receive, 0, &operand);
    if (gets_result) {
        const pattern result = reduction(c);
        expect(&c->receive, 0, &result);
    }
}

static void prepare_exchange(call *c, stream *own)
{
    const team *t = &c->team;
    const bool is_personal = c->plan.collective == ALLTOALL;
    c->has_receive = true;
    c->receive = new_buffer(own, block_layout(own, &c->plan), t->size);
    c->has_send = !c->plan.is_in_place;
    if (c->has_send) {
        c->send = new_buffer(own, block_layout(own, &c->plan), is_personal ? t->size : 1);
    }
    buffer *source = c->has_send ? &c->send : &c->receive;
    if (!is_personal) {
        const pattern sent = contribution(c, t->rank, 0);
        provide(source, c->has_send ? 0 : t->rank, &sent);
    }
    for (int peer = 0; peer < t->size; peer++) {
        if (is_personal) {
            const pattern sent = contribution(c, t->rank, peer);
            provide(source, peer, &sent);
        }
        const pattern received = contribution(c, peer, is_personal ? t->rank : 0);
        expect(&c->receive, peer, &received);
    }
}

call prepare_call(const plan *p, const team *t)
{
    call c = {.plan = *p, .team = *t};
    stream own = branch(branch(p->seed, OWN_CHOICES), t->rank);
    if (p->collective == BCAST) {
        prepare_bcast(&c, &own);
    } else if (reduces(p->collective)) {
        prepare_reduction(&c, &own);
    } else if (has_block_for_each_rank(p->collective)) {
        prepare_exchange(&c, &own);
    }
    return c;
}

/* Gives the buffer as MPI_BOTTOM and a datatype that holds its address. */
static int bcast_from_bottom(const call *c)
{
    MPI_Aint address;
    MPI_Get_address(address_of(&c->receive), &address);
    MPI_Datatype absolute;
    MPI_Type_create_hindexed(1, &c->receive.typed.count, &address, c->receive.typed.type, &absolute);
    MPI_Type_commit(&absolute);
    const int error = MPI_Bcast(MPI_BOTTOM, 1, absolute, c->plan.root, c->team.comm);
    MPI_Type_free(&absolute);
    return error;
}

int make_call(const call *c)
{
    const plan *p = &c->plan;
    const MPI_Comm comm = c->team.comm;
    const void *from = c->has_send ? address_of(&c->send) : MPI_IN_PLACE;
    void *to = c->has_receive ? address_of(&c->receive) : NULL;
    const typed_count sent = c->has_send ? c->send.typed : (typed_count) {.type = MPI_DATATYPE_NULL};
    const typed_count received = c->receive.typed;
    const buffer *operand = c->has_send ? &c->send : &c->receive;
    switch (p->collective) {
    case BCAST:
        if (p->has_derived_types && p->is_in_place && c->team.rank % 2 == 0) {
            return bcast_from_bottom(c);
        }
        return MPI_Bcast(to, received.count, received.type, p->root, comm);
    case REDUCE:
        return MPI_Reduce(from, to, operand->typed.count, operand->typed.type, operator_for(p->operator, operand), p->root, comm);
    case ALLREDUCE:
        return MPI_Allreduce(from, to, operand->typed.count, operand->typed.type, operator_for(p->operator, operand), comm);
    case ALLGATHER:
        return MPI_Allgather(from, sent.count, sent.type, to, received.count, received.type, comm);
    case ALLTOALL:
        return MPI_Alltoall(from, sent.count, sent.type, to, received.count, received.type, comm);
    default:
        return MPI_Barrier(comm);
    }
}

static void judge_buffer(const call *c, buffer *b, const char *name)
{
    const plan *p = &c->plan;
    if (is_as_expected(b, name)) {
        free_buffer(b);
        return;
    }
    fprintf(stderr, "    in %s%s as rank %d of %d, with root %d and %d records", collective_names[p->collective],
            c->has_send || p->collective == BCAST ? "" : " in place", c->team.rank, c->team.size, p->root, p->records);
    if (reduces(p->collective)) {
        fprintf(stderr, ", by %s", operator_name(p->operator));
    }
    fputs("\n    count and datatype: ", stderr);
    print_shape(b->layout);
    fputs("\n", stderr);
    abort_job();
}

void judge_call(call *c)
{
    if (c->has_send) {
        judge_buffer(c, &c->send, "send");
    }
    if (c->has_receive) {
        judge_buffer(c, &c->receive, "receive");
    }
}

void check_plan(const plan *p, const team *t)
{
    call c = prepare_call(p, t);
    require(make_call(&c) == MPI_SUCCESS, "a call has failed");
    judge_call(&c);
}
