/* Makes a window's members on first use, marks them as lost, and frees them. */
#include "origin.h"
#include "shared.h"

xs_member *xs_member_create(xs_window *window, int rank, xs_peer *peer)
{
    xs_member *member = xs_check_alloc(calloc(1, sizeof *member));
    const xs_envelope envelope = {window->ranks[rank].number, (uint32_t) window->rank};
    const xs_outbox outbox = {.peer = peer, .envelope = envelope, .member = member};
    member->window = window;
    member->rank = rank;
    member->peer = peer;
    member->origin.requests = outbox;
    member->target.answers = outbox;
    if (xs_is_shared(window)) {
        xs_segment_locate(&window->segment, member);
    } else if (rank == window->rank) {
        member->is_direct = true;
        member->base = window->memory.base;
        member->shared = window->sharing.state;
    } else {
        member->may_join = xs_is_on_offer(window, rank);
    }
    member->next = window->in_use;
    window->in_use = member;
    __atomic_store_n(&window->members[rank], member, __ATOMIC_RELEASE);
    return member;
}

xs_peer *xs_peer_at(const xs_window *window, int rank)
{
    return xs_btl->peer_of(&ompi_comm_peer_lookup(window->comm, rank)->super);
}

xs_member *xs_member_look_up(xs_window *window, int rank)
{
    xs_peer *peer = NULL;
    if (rank != window->rank) {
        xs_osc_unlock();
        peer = xs_peer_at(window, rank);
        xs_osc_lock();
    }
    xs_member *member = window->members[rank] != NULL ? window->members[rank] : xs_member_create(window, rank, peer);
    if (member->may_join) {
        xs_sharing_join(member);
    }
    return member;
}

xs_member *xs_neighbour_at(xs_window *window, int rank)
{
    xs_member *member = window->members[rank];
    return member != NULL ? member : xs_member_create(window, rank, window->sharing.peers[rank]);
}

void xs_member_fail(xs_member *member)
{
    member->is_lost = true;
    if (member->window->sharing.state != NULL) {
        xs_shared_evict(member->window->sharing.state, member->rank);
    }
    xs_origin_abandon(member);
    xs_outbox_break(&member->target.answers);
    xs_lock_release(member);
}

bool xs_is_rank_dead(const xs_window *window, int rank)
{
#if OPAL_ENABLE_FT_MPI
    if (!ompi_proc_is_active(ompi_comm_peer_lookup(window->comm, rank))) {
        return true;
    }
#endif
    return window->members[rank] != NULL && window->members[rank]->is_lost;
}

bool xs_member_is_alive(xs_member *member)
{
    if (!member->is_lost && xs_is_rank_dead(member->window, member->rank)) {
        xs_member_fail(member);
    }
    return !member->is_lost;
}

void xs_member_free(xs_member *member)
{
    xs_watch_forget(member);
    xs_forget_layout(member);
    xs_target_close(&member->target);
    free(member);
}
