/* The memory of MPI_Win_allocate between guests. Each rank's memory is an area of its own, which a neighbour maps on
 * first use. Other ranks reach the same memory by message, and a neighbour can join them at any moment:
 *
 *     a neighbour:  not mapped --first use--> direct --a drain of either end--> by message
 *     the owner:    open --its drain--> closed --the last holder has left--> private
 *
 * A neighbour adds itself to the area's holders, and then checks that the area is open. The owner closes the area, and
 * then sends XS_REVOKE to the holders. So one sees the other. Every access to a neighbour's area is made under the
 * component's lock, and so none is under way when the neighbour leaves. A lock that it holds stays in its name. */
#include "shared.h"

#include <errno.h>
#include <stdarg.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Adds a line to the report, unless that was the last. A program may make thousands of windows. */
static __attribute__((format(printf, 1, 2))) void report(const char *format, ...)
{
    static xs_reason last;
    if (!xs_btl->reports) {
        return;
    }
    xs_reason line;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line.text, sizeof line.text, format, arguments);
    va_end(arguments);
    if (strcmp(line.text, last.text) != 0) {
        last = line;
        xs_btl->log("%s", line.text);
    }
}

static size_t area_size(const xs_rank_info *info)
{
    return roundup(xs_memory_offset(info) + info->size, getpagesize());
}

/* Records do not always show a neighbour: Xen guests may lack a host ID, and a guest may have migrated. */
static bool may_be_neighbour(const xs_peer *peer)
{
    return peer != NULL && (peer->near || peer->awaited || xs_btl->is_on_ring(peer));
}

static xs_peer **list_peers(const xs_window *window)
{
    xs_peer **peers = xs_check_alloc(calloc((size_t) window->size, sizeof *peers));
    for (int rank = 0; rank < window->size; rank++) {
        peers[rank] = rank != window->rank ? xs_peer_at(window, rank) : NULL;
    }
    return peers;
}

static bool has_neighbour(xs_peer *const *peers, int ranks)
{
    for (int rank = 0; rank < ranks; rank++) {
        if (may_be_neighbour(peers[rank])) {
            return true;
        }
    }
    return false;
}

/* Returns why the window cannot have an area, or NULL. */
static const char *obstacle(const xs_window *window, const xs_rank_info *own)
{
    if (XS_FAULT_TOLERANT) {
        return "the job is to survive the death of a rank, which could leave shared memory locked";
    }
    if (window->size > XS_MAX_SHARING_RANKS) {
        return "it has more than 1024 ranks";
    }
    if (xs_has_rdma_network()) {
        return "this rank has an RDMA network, whose device would not notice that a drain has moved the memory";
    }
    /* That BTL has one rank copy long messages out of another's memory. A drain does not stop the first rank, which
     * would go on reading the old pages while they are cleared. On a PCI device, the kernel refuses such a copy anyway. */
    if (opal_process_info.num_local_peers > 0 && !xs_btl->carries_own_guest) {
        return "this guest's other ranks may read its memory through the " XS_SHARED_MEMORY_BTL " BTL, which would not "
               "notice that a drain has moved it (use --mca btl xensock,self)";
    }
    return own->alignment > (uint64_t) getpagesize() ? "its memory is aligned to more than a page" : NULL;
}

static xs_area *offer(const xs_window *window, xs_peer *const *peers, xs_rank_info *own, xs_reason *why)
{
    const char *reason = obstacle(window, own);
    if (reason != NULL) {
        snprintf(why->text, sizeof why->text, "%s", reason);
        return NULL;
    }
    const long drawn = syscall(SYS_getrandom, &own->proof, sizeof own->proof, 0);
    if (drawn < 0) {
        snprintf(why->text, sizeof why->text, "the getrandom system call fails: %s", strerror(errno));
        return NULL;
    }
    xs_peer *neighbours[XS_MAX_SHARING_RANKS];
    size_t count = 0;
    for (int rank = 0; rank < window->size; rank++) {
        if (may_be_neighbour(peers[rank])) {
            neighbours[count] = peers[rank];
            count++;
        }
    }
    return xs_btl->area_offer(area_size(own), neighbours, count, &own->ticket, why);
}

void xs_sharing_open(xs_window *window, xs_rank_info *own)
{
    xs_reason why;
    xs_sharing *sharing = &window->sharing;
    xs_peer **peers = list_peers(window);
    const bool is_wanted = own->size > 0 && has_neighbour(peers, window->size);
    xs_area *area = is_wanted ? offer(window, peers, own, &why) : NULL;
    xs_osc_lock();
    sharing->peers = peers;
    sharing->area = area;
    if (area != NULL) {
        window->memory.base = area->start + xs_memory_offset(own);
        sharing->state = xs_state_before(window->memory.base);
        sharing->state->proof = own->proof;
        __atomic_store_n(&sharing->state->is_open, 1, __ATOMIC_SEQ_CST);
        report("a window's memory lies in shared pages");
    } else if (is_wanted) {
        own->ticket = (xs_area_ticket){0};
        report("a window of %zu bytes uses messages: %s", window->memory.size, why.text);
    }
    xs_osc_unlock();
}

bool xs_is_on_offer(const xs_window *window, int rank)
{
    static const xs_area_ticket none;
    const bool has_ticket = memcmp(&window->ranks[rank].ticket, &none, sizeof none) != 0;
    return has_ticket && may_be_neighbour(window->sharing.peers[rank]);
}

/* A copy of a region has the same ID, and may have an area of its own in the same place. Only the proof tells them apart. */
static xs_area *map_proved(const xs_peer *owner, const xs_rank_info *info, xs_reason *why)
{
    xs_area *area = xs_btl->area_map(owner, &info->ticket, area_size(info), why);
    if (area == NULL) {
        return NULL;
    }
    const xs_shared_state *state = xs_state_before(area->start + xs_memory_offset(info));
    if (memcmp(&state->proof, &info->proof, sizeof info->proof) == 0) {
        return area;
    }
    xs_btl->area_close(area);
    snprintf(why->text, sizeof why->text, "its pages are not on this host (is one guest's region a copy of the other's?)");
    return NULL;
}

void xs_sharing_join(xs_member *member)
{
    xs_reason why;
    const xs_rank_info *info = &member->window->ranks[member->rank];
    member->may_join = false;
    member->area = map_proved(member->peer, info, &why);
    if (member->area == NULL) {
        report("using messages for a window of rank %u: %s", member->peer->name.rank, why.text);
        return;
    }
    member->base = member->area->start + xs_memory_offset(info);
    member->shared = xs_state_before(member->base);
    xs_rank_set_add(&member->shared->holders, member->window->rank);
    if (__atomic_load_n(&member->shared->is_open, __ATOMIC_SEQ_CST)) {
        __atomic_store_n(&member->is_direct, true, __ATOMIC_RELAXED);
    } else {
        xs_handle_revocation(member);
    }
}

static void leave(xs_member *member)
{
    xs_shared_state *state = member->shared;
    __atomic_store_n(&member->is_direct, false, __ATOMIC_RELAXED);
    member->shared = NULL;
    member->base = NULL;
    /* No grant has said whether others wait for a lock that was taken directly. */
    member->origin.is_contended |= !member->origin.awaits_grant;
    xs_rank_set_remove(&state->waiters, member->window->rank);
    /* Orders this rank's last store before the owner's copy. */
    xs_rank_set_remove(&state->holders, member->window->rank);
    xs_btl->area_close(member->area);
    member->area = NULL;
}

void xs_handle_revocation(xs_member *member)
{
    member->may_join = false;
    if (member->area != NULL) {
        leave(member);
        report("using messages for a window of rank %u: its guest is drained", member->peer->name.rank);
    }
}

void xs_sharing_leave_all(xs_window *window)
{
    for (xs_member *member = window->in_use; member != NULL; member = member->next) {
        if (member->area != NULL) {
            leave(member);
        }
    }
}

/* Asks the holders to leave, and returns whether they all have. */
static bool revoke_holders(xs_window *window)
{
    const xs_sharing *sharing = &window->sharing;
    bool have_left = true;
    __atomic_store_n(&sharing->state->is_open, 0, __ATOMIC_SEQ_CST);
    for (int rank = 0; rank < window->size; rank++) {
        if (rank == window->rank || !xs_rank_set_has(&sharing->state->holders, rank)) {
            continue;
        }
        xs_member *holder = xs_neighbour_at(window, rank);
        if (holder->is_lost) {
            continue;
        }
        if (!holder->target.is_revoked) {
            holder->target.is_revoked = true;
            xs_outbox_send(&holder->target.answers, XS_REVOKE, 0);
        }
        xs_btl->urge(holder->peer);
        have_left = false;
    }
    return have_left;
}

static void make_private(xs_window *window)
{
    xs_reason why;
    xs_sharing *sharing = &window->sharing;
    if (xs_btl->area_make_private(sharing->area, &why)) {
        report("a window has moved to private memory, and uses messages: this guest is drained");
    } else if (!sharing->has_warned) {
        sharing->has_warned = true;
        xs_btl->log("the drain must wait, as a window cannot move to private memory yet: %s", why.text);
    }
}

/* Once the pages are lost, the program's own loads give wrong values, and its stores may damage another job.
 * So the process ends at once, and the launcher then ends the job. */
static bool is_drained(const xs_area *area)
{
    xs_reason why;
    const xs_area_health health = xs_btl->area_check(area, &why);
    if (health == XS_AREA_LOST) {
        xs_btl->log("ending the job, as a window has lost its contents: %s", why.text);
        _exit(EXIT_FAILURE);
    }
    return health == XS_AREA_DRAINED;
}

void xs_sharing_check(xs_window *window)
{
    for (xs_member *member = window->in_use; member != NULL; member = member->next) {
        if (member->area != NULL && is_drained(member->area)) {
            leave(member);
            report("using messages for a window of rank %u: this guest is drained", member->peer->name.rank);
        }
    }
    const bool must_move = window->sharing.area != NULL && is_drained(window->sharing.area);
    if (must_move && revoke_holders(window)) {
        make_private(window);
    }
}

void xs_sharing_close(xs_sharing *sharing)
{
    if (sharing->area != NULL) {
        xs_btl->area_close(sharing->area);
    }
    free(sharing->peers);
}
