/* Turns operations into commands for a target. */
#include "origin.h"

/* These bound the memory of both ends, however much a program issues before it flushes. */
enum { MAX_BATCHES = 64, MAX_PENDING = 512 };

static void finish_stream(void *context, bool was_sent)
{
    xs_pending *pending = context;
    pending->error = was_sent ? MPI_SUCCESS : XS_ERR_LOST;
    xs_pending_finish(pending);
}

static void await_answer(xs_origin *origin, xs_pending *pending)
{
    pending->number = origin->issued;
    if (origin->first == NULL) {
        origin->first = pending;
    } else {
        origin->last->next = pending;
    }
    origin->last = pending;
    origin->pending++;
}

void xs_forget_layout(xs_member *member)
{
    if (member->origin.last_layout != NULL) {
        xs_pending_finish(member->origin.last_layout);
        member->origin.last_layout = NULL;
    }
}

void xs_forget_unused_layout(xs_member *member)
{
    const xs_pending *kept = member->origin.last_layout;
    const ompi_datatype_t *type = kept != NULL ? kept->type : NULL;
    if (type != NULL && (type->d_keyhash != NULL || type->super.super.obj_reference_count == 1)) {
        xs_forget_layout(member);
    }
}

/* Sends the target's datatype, unless it was the last to be sent. */
static void send_layout(xs_member *member, ompi_datatype_t *type)
{
    xs_origin *origin = &member->origin;
    if (origin->last_layout != NULL && origin->last_layout->type == type) {
        return;
    }
    xs_forget_layout(member);
    origin->last_layout = xs_pending_new(type);

    const xs_layout_header header = xs_layout_header_of(&type->super);
    const xs_buffer description = xs_description_of(&type->super);
    /* Open MPI leaves some fields unset, and never reads them. */
    xs_mark_defined(description.base, description.size);
    const size_t inline_size = description.size <= XS_MAX_INLINE ? description.size : 0;
    const xs_command command = {.kind = XS_LAYOUT, .size = sizeof header + inline_size};
    char *payload = xs_outbox_add(&origin->requests, command);
    memcpy(payload, &header, sizeof header);
    memcpy(payload + sizeof header, description.base, inline_size);
    if (inline_size == 0) {
        const xs_stream stream = {.kind = XS_LAYOUT_DATA, .data = description, .limit = SIZE_MAX,
                                  .done = finish_stream, .context = xs_pending_new(type)};
        xs_outbox_add_stream(&origin->requests, &stream);
    }
}

/* Returns where the data goes. */
static char *add_command(xs_origin *origin, const xs_operation *operation, size_t data_size, xs_flag flag)
{
    const xs_range range = {(intptr_t) operation->target.buffer.base, operation->length};
    const xs_command command = {
        .kind = operation->kind,
        .op = (uint8_t) operation->reduction.op->o_f_to_c_index,
        .element = (uint8_t) operation->reduction.element->id,
        .flags = flag | (operation->target.buffer.type != NULL ? XS_HAS_LAYOUT : 0),
        .size = (uint32_t) (sizeof range + data_size),
    };
    char *payload = xs_outbox_add(&origin->requests, command);
    memcpy(payload, &range, sizeof range);
    return payload + sizeof range;
}

static void add_short(xs_origin *origin, const xs_operation *operation, xs_flag flag)
{
    const size_t length = operation->length;
    if (operation->kind == XS_COMPARE_SWAP) {
        char *data = add_command(origin, operation, 2 * length, 0);
        xs_gather(data, &operation->source.buffer, length);
        xs_gather(data + length, &operation->expected, length);
    } else if (operation->reduction.op == MPI_NO_OP) {
        add_command(origin, operation, 0, 0);
    } else {
        char *data = add_command(origin, operation, length, flag);
        xs_gather(data, &operation->source.buffer, length);
    }
}

static void add_long(xs_member *member, const xs_operation *operation)
{
    xs_origin *origin = &member->origin;
    const bool fetches = operation->kind == XS_FETCH;
    xs_pending *sending = xs_pending_new(operation->source.type);
    if (!fetches && operation->request != NULL) {
        *operation->request = xs_pending_request(sending, member->window->win);
    }
    const xs_stream stream = {
        .kind = operation->reduction.op == MPI_NO_OP ? XS_BLANK : XS_DATA,
        .data = operation->source.buffer,
        .element_size = operation->reduction.element->super.size,
        .limit = fetches ? MIN(xs_btl->limits.put_limit, xs_btl->limits.get_limit) : xs_btl->limits.put_limit,
        .is_fetch = fetches,
        .done = finish_stream,
        .context = sending,
    };
    origin->last_long = origin->issued;
    add_command(origin, operation, 0, XS_IN_PIECES);
    xs_outbox_add_stream(&origin->requests, &stream);
}

static void await_result(xs_member *member, const xs_operation *operation, bool is_streamed)
{
    const xs_operand *result = &operation->result;
    xs_pending *pending = xs_pending_new(result->buffer.type != NULL ? result->type : NULL);
    pending->remaining = operation->length;
    pending->is_streamed = is_streamed;
    xs_cursor_open(&pending->result, &result->buffer, XS_WRITING);
    if (operation->request != NULL) {
        *operation->request = xs_pending_request(pending, member->window->win);
    }
    await_answer(&member->origin, pending);
    member->origin.last_fetch = member->origin.issued;
}

/* The link may have failed while commands were added, and what was added after that must end too. */
static void watch_or_abandon(xs_member *member)
{
    if (OPAL_UNLIKELY(member->is_lost)) {
        xs_origin_abandon(member);
    } else {
        xs_watch_member(member);
    }
}

static bool has_room(const xs_origin *origin)
{
    return origin->requests.batches < MAX_BATCHES && origin->pending < MAX_PENDING;
}

static void await_room(xs_member *member)
{
    xs_btl->begin_wait();
    while (!has_room(&member->origin) && xs_wait_for(member)) {
    }
    xs_btl->end_wait();
}

/* A short operation goes at once if none is under way. Later ones are gathered, as are updates that can
 * share a message with MPI_Win_complete, or with both ends of a lock. */
static bool is_urgent(const xs_member *member, const xs_operation *operation)
{
    const xs_origin *origin = &member->origin;
    if (operation->kind != XS_UPDATE) {
        return origin->pending == 0;
    }
    return origin->confirmed == origin->issued && !origin->awaits_grant && member->window->access != XS_STARTED;
}

__attribute__((flatten))
int xs_issue(xs_member *member, const xs_operation *operation)
{
    xs_origin *origin = &member->origin;
    if (OPAL_UNLIKELY(!has_room(origin))) {
        await_room(member);
    }
    if (member->is_lost) {
        return XS_ERR_LOST;
    }
    const bool has_pieces = operation->kind != XS_GET && xs_goes_in_pieces(operation->length, xs_btl->limits.put_limit);
    const bool goes_now = has_pieces || is_urgent(member, operation);
    origin->issued++;
    if (operation->target.buffer.type != NULL) {
        send_layout(member, operation->target.type);
    }
    if (has_pieces) {
        add_long(member, operation);
    } else {
        /* An update that goes now asks for its confirmation, so the flush that usually follows has nothing to send. */
        add_short(origin, operation, goes_now && operation->kind == XS_UPDATE ? XS_IS_CONFIRMED : 0);
    }
    if (goes_now) {
        xs_outbox_push(&origin->requests);
    }
    if (operation->kind != XS_UPDATE) {
        await_result(member, operation, has_pieces);
    } else if (goes_now) {
        await_answer(origin, xs_pending_new(NULL));
    }
    watch_or_abandon(member);
    return MPI_SUCCESS;
}

void xs_issue_confirmed(xs_member *member, xs_kind kind)
{
    xs_origin *origin = &member->origin;
    origin->issued++;
    xs_outbox_send(&origin->requests, kind, 0);
    await_answer(origin, xs_pending_new(NULL));
    watch_or_abandon(member);
}
