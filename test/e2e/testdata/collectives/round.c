/* A round's calls are prepared first and judged last, so that quick ranks get several calls ahead. */
#include "scenarios.h"

#include <unistd.h>

enum { MOST_CALLS = 6, MESSAGE_SIZE = 100000, MESSAGE_TAG = 7 };

/* What goes on beside a call. In the last two, one rank enters it only once the others have made progress inside it. */
typedef enum { NOTHING, LATE_RANK, PENDING_MESSAGE, PENDING_COLLECTIVE } company;

static MPI_Comm random_split(stream *s, const team *parent)
{
    const int colours = between(s, 1, 2);
    const bool is_shuffled = !one_in(s, 3);
    const int left_out = one_in(s, 2) ? below(s, parent->size) : -1;
    stream own = branch(split(s), parent->rank);
    const int colour = below(&own, colours);
    const int key = is_shuffled ? below(&own, 100) : 0;
    MPI_Comm comm;
    MPI_Comm_split(parent->comm, parent->rank == left_out ? MPI_UNDEFINED : colour, key, &comm);
    return comm;
}

static MPI_Comm merged_halves(const team *parent)
{
    const int side = parent->rank % 2;
    MPI_Comm half, bridge, merged;
    MPI_Comm_split(parent->comm, side, 0, &half);
    MPI_Intercomm_create(half, 0, parent->comm, 1 - side, MESSAGE_TAG + 1, &bridge);
    int remote_size, remote_sum;
    MPI_Comm_remote_size(bridge, &remote_size);
    MPI_Allreduce(&(int) {1}, &remote_sum, 1, MPI_INT, MPI_SUM, bridge);
    require(remote_sum == remote_size, "a sum over an intercommunicator is wrong");
    MPI_Intercomm_merge(bridge, side == 0, &merged);
    MPI_Comm_free(&bridge);
    MPI_Comm_free(&half);
    return merged;
}

/* The result is MPI_COMM_NULL for a rank that is left out. */
static MPI_Comm random_communicator(stream *s, const team *parent)
{
    MPI_Comm comm = parent->comm;
    MPI_Request request;
    switch (below(s, 12)) {
    case 0:
        MPI_Comm_dup(parent->comm, &comm);
        return comm;
    case 1:
        MPI_Comm_idup(parent->comm, &comm, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        return comm;
    case 2:
        return parent->size > 1 ? merged_halves(parent) : comm;
    case 3:
    case 4:
    case 5:
    case 6:
        return random_split(s, parent);
    default:
        return comm;
    }
}

/* The receive takes any tag, and must still get nothing that belongs to the call. */
static int call_with_pending_message(const call *c, int sender, int receiver)
{
    const team *t = &c->team;
    uint8_t *sent = allocate(MESSAGE_SIZE, 1), *received = allocate(MESSAGE_SIZE, 1);
    stream s = c->plan.seed;
    fill_with_noise(&s, sent, MESSAGE_SIZE);
    if (t->rank == sender) {
        MPI_Ssend(sent, MESSAGE_SIZE, MPI_BYTE, receiver, MESSAGE_TAG, t->comm);
    }
    if (t->rank != receiver) {
        return make_call(c);
    }
    MPI_Request request;
    MPI_Status status;
    MPI_Irecv(received, MESSAGE_SIZE, MPI_BYTE, sender, MPI_ANY_TAG, t->comm, &request);
    const int error = make_call(c);
    MPI_Wait(&request, &status);
    require(status.MPI_TAG == MESSAGE_TAG && memcmp(sent, received, MESSAGE_SIZE) == 0, "a message beside a call is wrong");
    return error;
}

static int call_with_pending_collective(const call *c, int waiter)
{
    const team *t = &c->team;
    int sum;
    MPI_Request request;
    MPI_Iallreduce(&t->rank, &sum, 1, MPI_INT, MPI_SUM, t->comm, &request);
    if (t->rank == waiter) {
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    const int error = make_call(c);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    require(sum == t->size * (t->size - 1) / 2, "a nonblocking sum beside a call is wrong");
    return error;
}

static int call_in_company(stream *s, const call *c)
{
    const team *t = &c->team;
    const company with = one_in(s, 2) || t->size == 1 ? NOTHING : between(s, LATE_RANK, PENDING_COLLECTIVE);
    const int chosen = below(s, t->size);
    if (with == PENDING_MESSAGE) {
        return call_with_pending_message(c, chosen, (chosen + between(s, 1, t->size - 1)) % t->size);
    }
    if (with == PENDING_COLLECTIVE) {
        return call_with_pending_collective(c, chosen);
    }
    if (with == LATE_RANK && t->rank == chosen) {
        usleep(300);
    }
    return make_call(c);
}

static void run_calls(stream *s, const team *t, int most_bytes)
{
    call calls[MOST_CALLS];
    const int count = between(s, 1, MOST_CALLS);
    for (int i = 0; i < count; i++) {
        const plan p = random_plan(s, t, one_in(s, 4) ? most_bytes : most_bytes / 16);
        calls[i] = prepare_call(&p, t);
    }
    for (int i = 0; i < count; i++) {
        require(call_in_company(s, &calls[i]) == MPI_SUCCESS, "a call has failed");
    }
    for (int i = 0; i < count; i++) {
        judge_call(&calls[i]);
    }
}

void run_round(stream s, MPI_Comm parent, int most_bytes)
{
    const team parents = team_of(parent);
    MPI_Comm comm = random_communicator(&s, &parents);
    if (comm == MPI_COMM_NULL) {
        return;
    }
    const team t = team_of(comm);
    run_calls(&s, &t, most_bytes);
    if (comm != parent) {
        MPI_Comm_free(&comm);
    }
    release_all();
}
