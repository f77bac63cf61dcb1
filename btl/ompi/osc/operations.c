/* The slow path of MPI's calls that move data. It checks their arguments and the epoch, and builds an xs_operation. */
#include "origin.h"

static inline xs_operand user_operand(const void *base, int count, ompi_datatype_t *type)
{
    /* Only the convertor can reach a buffer on a GPU. */
    if (OPAL_UNLIKELY(xs_is_on_device(base))) {
        return (xs_operand){{(char *) base, (size_t) count * type->super.size, &type->super, (size_t) count}, type};
    }
    return (xs_operand){xs_typed_buffer(base, (size_t) count, &type->super), type};
}

static inline int check_epoch(xs_member *member)
{
    xs_window *window = member->window;
    switch (window->access) {
    case XS_AFTER_FENCE:
    case XS_FENCED:
        window->access = XS_FENCED;
        return MPI_SUCCESS;
    case XS_STARTED:
    case XS_LOCKED:
        return member->origin.in_epoch ? MPI_SUCCESS : MPI_ERR_RMA_SYNC;
    case XS_LOCKED_ALL:
        return member->origin.in_epoch ? MPI_SUCCESS : xs_join_lock_all(member);
    default:
        return MPI_ERR_RMA_SYNC;
    }
}

/* Adds the displacement to an access, and checks its bounds. Only the target knows those of a dynamic window. */
static inline int locate(const xs_window *window, int rank, ptrdiff_t displacement, xs_buffer *access)
{
    const xs_rank_info *info = &window->ranks[rank];
    intptr_t offset;
    const bool overflows = __builtin_mul_overflow(displacement, info->disp_unit, &offset) ||
                           __builtin_add_overflow(offset, (intptr_t) access->base, &offset);
    if (overflows) {
        return MPI_ERR_RMA_RANGE;
    }
    access->base = (char *) offset;
    return window->memory.is_dynamic || xs_lies_within(access, info->size) ? MPI_SUCCESS : MPI_ERR_RMA_RANGE;
}

static inline __attribute__((always_inline)) int start(xs_operation *operation, int rank, ptrdiff_t displacement, ompi_win_t *win)
{
    xs_window *window = xs_window_of(win);
    xs_osc_lock();
    xs_member *member = xs_member_at(window, rank);
    int error = check_epoch(member);
    if (error == MPI_SUCCESS && operation->length > 0) {
        error = locate(window, rank, displacement, &operation->target.buffer);
    }
    if (error == MPI_SUCCESS && operation->request != NULL) {
        *operation->request = &ompi_request_empty;
    }
    if (error == MPI_SUCCESS && operation->length > 0) {
        error = member->is_direct ? xs_operate_directly(member, operation) : xs_issue(member, operation);
    }
    const bool is_direct = member->is_direct;
    xs_unlock_and_reap();
    if (is_direct) {
        xs_progress_occasionally();
    }
    return error;
}

/* Sets the fields that every kind needs. The rest are left unset, as clearing them all would slow each call. */
static inline void prepare(xs_operation *operation, xs_kind kind, int count, ompi_datatype_t *type, ompi_request_t **request)
{
    operation->kind = kind;
    operation->is_put = false;
    operation->target = (xs_operand){xs_typed_buffer(NULL, (size_t) count, &type->super), type};
    operation->length = operation->target.buffer.size;
    operation->request = request;
}

static inline int start_update(xs_operation *operation, int rank, ptrdiff_t displacement, ompi_win_t *win)
{
    operation->length = operation->source.buffer.size;
    const bool fits = operation->length <= operation->target.buffer.size;
    return fits ? start(operation, rank, displacement, win) : MPI_ERR_TRUNCATE;
}

int xs_start_put(const void *source, int source_count, ompi_datatype_t *source_type, int rank, ptrdiff_t displacement, int count,
                 ompi_datatype_t *type, ompi_win_t *win, ompi_request_t **request)
{
    xs_operation operation;
    prepare(&operation, XS_UPDATE, count, type, request);
    operation.is_put = true;
    operation.reduction = XS_COPY;
    operation.source = user_operand(source, source_count, source_type);
    return start_update(&operation, rank, displacement, win);
}

int xs_start_get(void *result, int result_count, ompi_datatype_t *result_type, int rank, ptrdiff_t displacement, int count,
                 ompi_datatype_t *type, ompi_win_t *win, ompi_request_t **request)
{
    xs_operation operation;
    prepare(&operation, XS_GET, count, type, request);
    operation.reduction = (xs_reduction){MPI_NO_OP, MPI_BYTE};
    operation.result = user_operand(result, result_count, result_type);
    const bool fits = operation.length <= operation.result.buffer.size;
    return fits ? start(&operation, rank, displacement, win) : MPI_ERR_TRUNCATE;
}

/* Open MPI lets MPI_REPLACE and MPI_NO_OP have a mixture of types. Those have no atomic unit. */
int xs_start_accumulate(const void *source, int source_count, ompi_datatype_t *source_type, int rank, ptrdiff_t displacement,
                        int count, ompi_datatype_t *type, ompi_op_t *op, ompi_win_t *win, ompi_request_t **request)
{
    xs_operation operation;
    const int error = xs_reduction_for(op, type, &operation.reduction);
    if (error == MPI_ERR_TYPE && (op == MPI_REPLACE || type->super.size == 0)) {
        return xs_start_put(source, source_count, source_type, rank, displacement, count, type, win, request);
    }
    if (error != MPI_SUCCESS) {
        return error;
    }
    prepare(&operation, XS_UPDATE, count, type, request);
    operation.source = user_operand(source, source_count, source_type);
    return start_update(&operation, rank, displacement, win);
}

/* A piece must end between two elements at both ends. */
static bool has_elements_like(ompi_datatype_t *type, xs_reduction reduction)
{
    xs_reduction own;
    const int error = xs_reduction_for(reduction.op, type, &own);
    return error == MPI_SUCCESS && own.element->super.size == reduction.element->super.size;
}

int xs_start_fetch(const void *source, int source_count, ompi_datatype_t *source_type, void *result, int result_count,
                   ompi_datatype_t *result_type, int rank, ptrdiff_t displacement, int count, ompi_datatype_t *type,
                   ompi_op_t *op, ompi_win_t *win, ompi_request_t **request)
{
    xs_operation operation;
    prepare(&operation, XS_FETCH, count, type, request);
    operation.result = user_operand(result, result_count, result_type);
    const int error = operation.length > 0 ? xs_reduction_for(op, type, &operation.reduction) : MPI_SUCCESS;
    if (operation.length == 0 || (error == MPI_ERR_TYPE && op == MPI_NO_OP)) {
        return xs_start_get(result, result_count, result_type, rank, displacement, count, type, win, request);
    }
    if (error != MPI_SUCCESS) {
        return error;
    }
    /* With MPI_NO_OP, the source's arguments may be anything. */
    const xs_operand no_source = {xs_plain_buffer(NULL, operation.length), NULL};
    operation.source = op == MPI_NO_OP ? no_source : user_operand(source, source_count, source_type);
    if (operation.source.buffer.size > operation.length || operation.length > operation.result.buffer.size) {
        return MPI_ERR_TRUNCATE;
    }
    if (operation.source.buffer.size < operation.length ||
        (operation.source.buffer.type != NULL && !has_elements_like(source_type, operation.reduction))) {
        return MPI_ERR_TYPE;
    }
    return start(&operation, rank, displacement, win);
}

int xs_start_compare_and_swap(const void *source, const void *expected, void *result, ompi_datatype_t *type, int rank,
                              ptrdiff_t displacement, ompi_win_t *win)
{
    xs_operation operation;
    prepare(&operation, XS_COMPARE_SWAP, 1, type, NULL);
    operation.reduction = XS_COPY;
    operation.source = user_operand(source, 1, type);
    operation.expected = user_operand(expected, 1, type).buffer;
    operation.result = user_operand(result, 1, type);
    if (operation.target.buffer.type != NULL || operation.length > XS_MAX_COMPARED) {
        return MPI_ERR_TYPE;
    }
    return start(&operation, rank, displacement, win);
}
