/* Carries out an origin's requests, in their order, and answers them. */
#include "shared.h"

/* Neighbours accumulate on an area themselves, so the component's lock is not enough to make a change atomic. */
static void begin_atomic(const xs_member *member)
{
    if (member->window->sharing.state != NULL) {
        xs_shared_begin_update_for(member);
    }
}

static void end_atomic(const xs_member *member)
{
    if (member->window->sharing.state != NULL) {
        xs_shared_end_update(member->window->sharing.state);
    }
}

static void report_misses(xs_target *target)
{
    if (target->has_missed) {
        target->has_missed = false;
        xs_outbox_add(&target->answers, (xs_command){.kind = XS_MISSED});
    }
}

static char *add_answer(xs_target *target, xs_kind kind, size_t size)
{
    report_misses(target);
    return xs_outbox_add(&target->answers, (xs_command){.kind = kind, .size = (uint32_t) size});
}

static void refuse(xs_target *target, uint64_t length)
{
    char *payload = add_answer(target, XS_REFUSED, sizeof length);
    memcpy(payload, &length, sizeof length);
}

/* Ends the member's epoch if it has asked for that, and none of its long gets is still reading the window. */
static void finish_epoch_if_due(xs_member *member)
{
    xs_target *target = &member->target;
    if (target->answers.streams_done < target->answers.streams_added) {
        return;
    }
    if (target->completion_is_due) {
        target->completion_is_due = false;
        target->completions++;
    }
    if (target->unlock_is_due) {
        target->unlock_is_due = false;
        xs_lock_release(member);
    }
}

/* A long get, whose data is being sent. */
typedef struct {
    xs_member *member;
    xs_layout *layout; /* or NULL */
} reading;

static void finish_reading(void *context, bool was_sent)
{
    const reading finished = *(reading *) context;
    free(context);
    xs_layout_release(finished.layout);
    finish_epoch_if_due(finished.member);
}

static void get(xs_member *member, const xs_buffer *memory)
{
    xs_target *target = &member->target;
    const size_t limit = xs_btl->limits.get_limit;
    if (!xs_goes_in_pieces(memory->size, limit)) {
        char *result = add_answer(target, XS_RESULT, memory->size);
        xs_gather(result, memory, memory->size);
        return;
    }
    reading *context = xs_check_alloc(malloc(sizeof *context));
    *context = (reading){member, memory->type != NULL ? target->layout : NULL};
    if (context->layout != NULL) {
        context->layout->references++;
    }
    report_misses(target);
    const xs_stream stream = {.kind = XS_RESULT, .data = *memory, .limit = limit, .done = finish_reading, .context = context};
    xs_outbox_add_stream(&target->answers, &stream);
}

static void end_update(xs_target *target)
{
    if (!target->is_refused) {
        xs_update_close(&target->update);
    }
    target->remaining = 0;
}

/* The operands are NULL for MPI_NO_OP. */
static bool handle_piece(xs_member *member, const char *operands, uint64_t size)
{
    xs_target *target = &member->target;
    if (size == 0 || size > target->remaining || size > XS_MAX_PIECE) {
        return false;
    }
    const xs_reduction reduction = target->update.reduction;
    const bool only_replaces = reduction.op == MPI_REPLACE && !target->fetches;
    const bool splits_element = !only_replaces && (uint32_t) size % (uint32_t) reduction.element->super.size != 0;
    if ((operands == NULL) != (reduction.op == MPI_NO_OP) || splits_element) {
        return false;
    }
    if (!target->is_refused) {
        char *old = target->fetches ? add_answer(target, XS_RESULT, size) : NULL;
        begin_atomic(member);
        xs_update_apply(&target->update, operands, size, old);
        end_atomic(member);
    } else if (target->fetches) {
        refuse(target, size);
    }
    target->remaining -= size;
    if (target->remaining == 0) {
        end_update(target);
    }
    return true;
}

static bool handle_later_piece(xs_member *member, xs_command command, const char *payload)
{
    xs_target *target = &member->target;
    uint64_t size = command.size;
    if (command.kind == XS_BLANK) {
        if (command.size != sizeof size) {
            return false;
        }
        memcpy(&size, payload, sizeof size);
    }
    if (!handle_piece(member, command.kind == XS_DATA ? payload : NULL, size)) {
        return false;
    }
    if (target->remaining == 0 && !target->fetches) {
        add_answer(target, XS_CONFIRM, 0);
    }
    return true;
}

/* A request whose range has been read. */
typedef struct {
    xs_command command;
    xs_buffer memory;
    bool is_within; /* the range lies within the window */
    const char *data;
    size_t data_size;
} request;

static bool begin_update(xs_member *member, const request *r)
{
    xs_target *target = &member->target;
    xs_reduction reduction;
    const bool fetches = r->command.kind == XS_FETCH;
    const bool is_short_put = !fetches && r->command.op == OMPI_OP_BASE_FORTRAN_REPLACE && r->data_size == r->memory.size;
    if (is_short_put && r->is_within) {
        begin_atomic(member);
        xs_scatter(&r->memory, r->data, r->data_size);
        end_atomic(member);
        return true;
    }
    const bool is_known = xs_reduction_numbered(r->command.op, r->command.element, &reduction);
    if (!is_known || (reduction.op == MPI_NO_OP && !fetches)) {
        return false;
    }
    target->fetches = fetches;
    target->remaining = r->memory.size;
    target->is_refused = !r->is_within;
    target->has_missed |= !r->is_within && !fetches;
    target->update.reduction = reduction;
    if (r->is_within) {
        xs_update_open(&target->update, &r->memory, reduction, fetches);
    }
    if (r->command.flags & XS_IN_PIECES) {
        return r->data_size == 0;
    }
    if (reduction.op == MPI_NO_OP) {
        return r->data_size == 0 && handle_piece(member, NULL, r->memory.size);
    }
    return r->data_size == r->memory.size && handle_piece(member, r->data, r->data_size);
}

static bool fetch(xs_member *member, const request *r)
{
    const size_t size = r->memory.size;
    const bool swaps = r->command.kind == XS_COMPARE_SWAP;
    const bool is_valid_swap = r->data_size == 2 * size && r->memory.type == NULL && size <= XS_MAX_COMPARED;
    if (swaps ? !is_valid_swap : r->data_size != 0) {
        return false;
    }
    if (!r->is_within) {
        refuse(&member->target, size);
    } else if (swaps) {
        char *old = add_answer(&member->target, XS_RESULT, size);
        begin_atomic(member);
        xs_compare_and_swap(r->memory.base, r->data, r->data + size, size, old);
        end_atomic(member);
    } else {
        get(member, &r->memory);
    }
    return true;
}

static bool handle_operation(xs_member *member, xs_command command, const char *payload)
{
    xs_target *target = &member->target;
    const xs_memory *exposed = &member->window->memory;
    xs_range range;
    if (command.size < sizeof range) {
        return false;
    }
    memcpy(&range, payload, sizeof range);
    if (range.length == 0) {
        return false;
    }
    xs_buffer access = xs_plain_buffer((char *) (intptr_t) range.offset, range.length);
    if (command.flags & XS_HAS_LAYOUT) {
        if (target->layout == NULL || target->layout->remaining > 0) {
            return false;
        }
        access.type = &target->layout->type;
        access.count = (range.length - 1) / access.type->size + 1;
    }
    const request r = {command, xs_rebased(&access, exposed->base), xs_memory_holds(exposed, &access),
                       payload + sizeof range, command.size - sizeof range};
    if (command.kind == XS_GET || command.kind == XS_COMPARE_SWAP) {
        return fetch(member, &r);
    }
    const bool is_valid = begin_update(member, &r);
    if (is_valid && (command.flags & XS_IS_CONFIRMED)) {
        add_answer(target, XS_CONFIRM, 0);
    }
    return is_valid;
}

static bool handle_layout(xs_target *target, const char *payload, size_t size)
{
    xs_layout_header header;
    if (size < sizeof header) {
        return false;
    }
    memcpy(&header, payload, sizeof header);
    xs_layout_release(target->layout);
    target->layout = xs_layout_begin(&header);
    return target->layout != NULL && xs_layout_add(target->layout, payload + sizeof header, size - sizeof header);
}

bool xs_handle_request(xs_member *member, xs_command command, const char *payload)
{
    xs_target *target = &member->target;
    /* Only this one does not keep its place among the others. */
    if (command.kind == XS_INSIST) {
        xs_lock_insist(member);
        return true;
    }
    if (command.kind == XS_DATA || command.kind == XS_BLANK) {
        return handle_later_piece(member, command, payload);
    }
    if (target->remaining > 0 || target->wanted != XS_UNLOCKED) {
        return false;
    }
    switch ((xs_kind) command.kind) {
    case XS_UPDATE:
    case XS_FETCH:
    case XS_GET:
    case XS_COMPARE_SWAP:
        return handle_operation(member, command, payload);
    case XS_LAYOUT:
        return handle_layout(target, payload, command.size);
    case XS_LAYOUT_DATA:
        return target->layout != NULL && xs_layout_add(target->layout, payload, command.size);
    case XS_LOCK_SHARED:
    case XS_LOCK_EXCLUSIVE:
        if (target->held != XS_UNLOCKED) {
            return false;
        }
        xs_lock_request(member, command.kind == XS_LOCK_SHARED ? XS_SHARED : XS_EXCLUSIVE);
        return true;
    case XS_UNLOCK:
        target->unlock_is_due = true;
        add_answer(target, XS_CONFIRM, 0);
        finish_epoch_if_due(member);
        return true;
    case XS_RELEASE:
        xs_lock_release(member);
        return true;
    case XS_FLUSH:
        add_answer(target, XS_CONFIRM, 0);
        return true;
    case XS_COMPLETE:
        target->completion_is_due = true;
        finish_epoch_if_due(member);
        return true;
    default:
        return false;
    }
}

void xs_target_close(xs_target *target)
{
    if (target->remaining > 0) {
        end_update(target);
    }
    xs_layout_release(target->layout);
    free(target->deferred);
}
