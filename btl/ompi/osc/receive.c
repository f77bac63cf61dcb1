/* Splits libxensock's messages into commands. The helper may be the caller. */
#include "window.h"

xs_peer *xs_faulty_peer;

/* Returns NULL unless the peer has that rank in the window. */
static xs_member *sender(xs_window *window, uint32_t rank, xs_peer *peer)
{
    if (rank >= (uint32_t) window->size) {
        return NULL;
    }
    xs_member *member = window->members[rank];
    if (OPAL_LIKELY(member != NULL)) {
        return member->peer == peer ? member : NULL;
    }
    const opal_process_name_t name = ompi_group_get_proc_name(window->comm->c_local_group, (int) rank);
    const bool is_that_rank = name.jobid == peer->name.job && name.vpid == peer->name.rank;
    return is_that_rank ? xs_member_create(window, (int) rank, peer) : NULL;
}

static bool handle_command(xs_member *member, xs_command command, const char *payload)
{
    if (command.kind < XS_RESULT) {
        return xs_handle_request(member, command, payload);
    }
    return command.kind == XS_PADDING || xs_handle_answer(member, command, payload);
}

static bool handle_commands(xs_member *member, const char *bytes, size_t size)
{
    for (size_t at = 0; at < size && !member->is_lost;) {
        xs_command command;
        if (size - at < sizeof command) {
            return false;
        }
        memcpy(&command, bytes + at, sizeof command);
        at += sizeof command;
        const bool is_valid = command.size <= size - at && handle_command(member, command, bytes + at);
        if (!is_valid) {
            return false;
        }
        at += xs_padded(command.size);
        const bool is_lock = command.kind == XS_LOCK_SHARED || command.kind == XS_LOCK_EXCLUSIVE;
        if (is_lock && member->target.wanted != XS_UNLOCKED && at < size) {
            /* The lock is not free, so the rest of the message waits for it. */
            member->target.deferred = xs_check_alloc(malloc(size - at));
            member->target.deferred_size = size - at;
            memcpy(member->target.deferred, bytes + at, size - at);
            break;
        }
    }
    if (!xs_outbox_is_empty(&member->target.answers)) {
        xs_outbox_push(&member->target.answers);
    }
    return true;
}

/* Returns false for a message that no xensock sends. */
static bool handle_message(xs_peer *peer, const char *bytes, size_t size)
{
    xs_envelope envelope;
    if (size < sizeof envelope) {
        return false;
    }
    memcpy(&envelope, bytes, sizeof envelope);
    /* Nobody waits for an XS_INSIST, an XS_RELEASE, an XS_REVOKE or an XS_POST, so one may arrive after its window's end. */
    xs_window *window = xs_window_numbered(envelope.window);
    if (window == NULL) {
        return true;
    }
    xs_member *member = sender(window, envelope.rank, peer);
    return member != NULL && handle_commands(member, bytes + sizeof envelope, size - sizeof envelope);
}

static void reject(xs_peer *peer, size_t size)
{
    xs_btl->log("rank %u sent a malformed one-sided message of %zu bytes; do all ranks run the same xensock?",
                peer->name.rank, size);
    xs_fail_members_of(peer);
    __atomic_store_n(&xs_faulty_peer, peer, __ATOMIC_RELAXED);
}

void xs_handle_deferred(xs_member *member)
{
    char *commands = member->target.deferred;
    const size_t size = commands != NULL ? member->target.deferred_size : 0;
    member->target.deferred = NULL;
    if (!handle_commands(member, commands, size)) {
        reject(member->peer, size);
    }
    free(commands);
}

static void receive(xs_peer *peer, uint8_t tag, const void *payload, size_t size)
{
    xs_osc_lock();
    if (!handle_message(peer, payload, size)) {
        reject(peer, size);
    }
    xs_osc_unlock();
}

static void end(xs_peer *peer, xs_status status)
{
    xs_osc_lock();
    xs_fail_members_of(peer);
    xs_osc_unlock();
}

static void check_areas(void)
{
    xs_osc_lock();
    xs_check_all_areas();
    xs_osc_unlock();
}

xs_client xs_window_client = {.first_tag = XS_TAG_WINDOW, .last_tag = XS_TAG_WINDOW, .receive = receive, .end = end,
                              .check_areas = check_areas, .uses_helper = true};
