/* Combines operands. A kernel runs straight on the chunks of a link. Every other operation runs once the whole
 * operand has arrived, so that a program's own function sees only private memory, on the thread that has called. */
#include "reduction.h"

#include "pool.h"

size_t xs_elements_in(const xs_reduction *reduction, size_t size)
{
    const size_t element = reduction->type->super.size;
    return size > element ? size / element : 1;
}

xs_scratch xs_scratch_for(const ompi_datatype_t *type, size_t count)
{
    const opal_datatype_t *layout = &type->super;
    const ptrdiff_t to_last = (ptrdiff_t) (count > 0 ? count - 1 : 0) * (layout->ub - layout->lb);
    /* A program's function may copy whole structures, so there is room for their padding too. */
    const ptrdiff_t padding = _Alignof(max_align_t);
    const ptrdiff_t lowest = (layout->true_lb + (to_last < 0 ? to_last : 0)) & -padding;
    const ptrdiff_t end = (layout->true_ub + (to_last > 0 ? to_last : 0) + padding - 1) & -padding;
    char *memory = xs_pool_get((size_t) (end - lowest));
    return (xs_scratch){memory, (char *) ((uintptr_t) memory - (uintptr_t) lowest)};
}

static int check_length(const xs_sink *sink, int error)
{
    return error == OMPI_SUCCESS && sink->received != sink->data.size ? MPI_ERR_TRUNCATE : error;
}

static void copy(const xs_reduction *reduction, void *to, const void *from, size_t count)
{
    if (to != from) {
        xs_copy_buffer(xs_buffer_of(to, count, reduction->type), xs_buffer_of(from, count, reduction->type));
    }
}

static void apply(const xs_reduction *reduction, const xs_step *step, void *arrived, bool arrives_on_left)
{
    if (reduction->kernel.function != NULL) {
        const void *left = arrives_on_left ? arrived : step->operand;
        const void *right = arrives_on_left ? step->operand : arrived;
        xs_kernel_run(&reduction->kernel, left, right, step->result, step->count * reduction->type->super.size);
    } else if (arrives_on_left) {
        copy(reduction, step->result, step->operand, step->count);
        ompi_op_reduce(reduction->op, arrived, step->result, step->count, reduction->type);
    } else {
        ompi_op_reduce(reduction->op, (void *) step->operand, arrived, step->count, reduction->type);
        copy(reduction, step->result, arrived, step->count);
    }
}

static int receive_and_apply(const xs_reduction *reduction, const xs_step *step, void *room, bool arrives_on_left)
{
    xs_sink sink = {.data = xs_buffer_of(room, step->count, reduction->type)};
    const int error = check_length(&sink, xs_transfer(reduction->module, step->to, &step->sent, step->from, &sink));
    if (error == OMPI_SUCCESS && step->count > 0) {
        apply(reduction, step, room, arrives_on_left);
    }
    return error;
}

static __attribute__((noinline)) int combine_whole(const xs_reduction *reduction, const xs_step *step, bool arrives_on_left)
{
    const bool has_kernel = reduction->kernel.function != NULL, is_in_place = step->result == step->operand;
    const xs_buffer operand = xs_buffer_of(step->operand, step->count, reduction->type);
    const bool sends_operand = step->to != XS_NOBODY && step->sent.base == operand.base;
    if (!has_kernel && !sends_operand && ompi_op_is_commute(reduction->op)) {
        /* An operation overwrites its right operand, so this order needs no copy. */
        arrives_on_left = is_in_place;
    }
    if (!is_in_place && (has_kernel || !arrives_on_left)) {
        return receive_and_apply(reduction, step, step->result, arrives_on_left);
    }
    const xs_scratch scratch = xs_scratch_for(reduction->type, step->count);
    if (scratch.memory == NULL) {
        return OMPI_ERR_OUT_OF_RESOURCE;
    }
    const int error = receive_and_apply(reduction, step, scratch.buffer, arrives_on_left);
    xs_pool_put(scratch.memory);
    return error;
}

int xs_combine(const xs_reduction *reduction, const xs_step *step)
{
    xs_module *module = reduction->module;
    const bool arrives_on_left = step->from < ompi_comm_rank(module->comm);
    if (reduction->kernel.function == NULL || !module->topology.routes[step->from].uses_link) {
        return combine_whole(reduction, step, arrives_on_left);
    }
    xs_sink sink = {
        .data = xs_plain_buffer(step->result, step->count * reduction->type->super.size),
        .kernel = &reduction->kernel,
        .operand = step->operand,
        .arrives_on_left = arrives_on_left,
    };
    return check_length(&sink, xs_transfer(module, step->to, &step->sent, step->from, &sink));
}
