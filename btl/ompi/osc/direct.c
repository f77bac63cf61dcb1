/* Operations on memory that this process can address. They are complete when they return. */
#include "origin.h"

#include "shared.h"

/* Where a buffer has gaps, its data passes through the stack in steps. */
static void update_in_steps(xs_update *update, const xs_operation *operation, bool fetches)
{
    _Alignas(max_align_t) char operands[XS_MAX_REDUCED], old[XS_MAX_REDUCED];
    const size_t step = xs_whole_elements(XS_MAX_REDUCED, operation->reduction.element->super.size);
    const xs_buffer nothing = {0};
    xs_cursor source, result;
    xs_cursor_open(&source, update->writes ? &operation->source.buffer : &nothing, XS_READING);
    xs_cursor_open(&result, fetches ? &operation->result.buffer : &nothing, XS_WRITING);
    for (size_t left = operation->length; left > 0;) {
        size_t size = MIN(step, left);
        if (update->writes) {
            size = xs_cursor_read(&source, operands, size);
        }
        xs_update_apply(update, operands, size, fetches ? old : NULL);
        if (fetches) {
            xs_cursor_write(&result, old, size);
        }
        left -= size;
    }
    xs_cursor_close(&source);
    xs_cursor_close(&result);
}

static void accumulate(const xs_operation *operation, const xs_buffer *memory)
{
    const bool fetches = operation->kind == XS_FETCH;
    const xs_buffer *source = &operation->source.buffer;
    const xs_buffer *result = &operation->result.buffer;
    xs_update update;
    xs_update_open(&update, memory, operation->reduction, fetches);
    /* Programs do pass one variable as both the operand and the result. */
    if (source->type == NULL && (!fetches || (result->type == NULL && result->base != source->base))) {
        xs_update_apply(&update, source->base, operation->length, fetches ? result->base : NULL);
    } else {
        update_in_steps(&update, operation, fetches);
    }
    xs_update_close(&update);
}

static void copy_in_steps(const xs_buffer *to, const xs_buffer *from, size_t length)
{
    const xs_operation copy = {.reduction = XS_COPY, .length = length, .source.buffer = *from};
    xs_update update;
    xs_update_open(&update, to, XS_COPY, false);
    update_in_steps(&update, &copy, false);
    xs_update_close(&update);
}

static inline void copy(const xs_buffer *to, const xs_buffer *from, size_t length)
{
    if (from->type == NULL) {
        xs_scatter(to, from->base, length);
    } else if (to->type == NULL) {
        xs_gather(to->base, from, length);
    } else {
        copy_in_steps(to, from, length);
    }
}

static void compare_and_swap(const xs_operation *operation, char *memory)
{
    char value[XS_MAX_COMPARED], expected[XS_MAX_COMPARED], old[XS_MAX_COMPARED];
    xs_gather(value, &operation->source.buffer, operation->length);
    xs_gather(expected, &operation->expected, operation->length);
    xs_compare_and_swap(memory, value, expected, operation->length, old);
    xs_scatter(&operation->result.buffer, old, operation->length);
}

static bool is_atomic(const xs_operation *operation)
{
    return operation->kind != XS_GET && !operation->is_put;
}

static int operate(const xs_member *member, const xs_operation *operation)
{
    const xs_memory *own = &member->window->memory;
    if (own->is_dynamic && !xs_is_attached(own, &operation->target.buffer)) {
        return MPI_ERR_RMA_RANGE;
    }
    const xs_buffer memory = xs_rebased(&operation->target.buffer, member->base);
    if (operation->kind == XS_GET) {
        copy(&operation->result.buffer, &memory, operation->length);
    } else if (operation->is_put) {
        copy(&memory, &operation->source.buffer, operation->length);
    } else if (operation->kind == XS_COMPARE_SWAP) {
        compare_and_swap(operation, memory.base);
    } else {
        accumulate(operation, &memory);
    }
    return MPI_SUCCESS;
}

static void await_post(xs_member *member)
{
    xs_btl->begin_wait();
    while (member->origin.awaits_post && xs_wait_for(member)) {
    }
    xs_btl->end_wait();
}

int xs_operate_directly(xs_member *member, const xs_operation *operation)
{
    /* MPI_Win_start does not wait, so the target may not have posted yet. */
    if (OPAL_UNLIKELY(member->origin.awaits_post)) {
        await_post(member);
    }
    if (member->is_lost) {
        return XS_ERR_LOST;
    }
    const bool is_locked = member->shared != NULL && is_atomic(operation) && xs_shared_begin_update(member);
    /* A drain may have taken the member's area away during either wait. */
    if (!member->is_direct) {
        return xs_issue(member, operation);
    }
    const int error = operate(member, operation);
    if (is_locked) {
        xs_shared_end_update(member->shared);
    }
    return error;
}
