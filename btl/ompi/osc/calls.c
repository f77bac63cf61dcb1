/* MPI's calls that move data, as Open MPI's module has them. Each tries the fast path, and then the slow one. */
#include "origin.h"
#include "fast_path.h"

/* A long run of operations holds the component's lock nearly all the time, and so must do the helper's work. */
static inline int complete_at_once(ompi_request_t **request)
{
    if (request != NULL) {
        *request = &ompi_request_empty;
        xs_progress_occasionally();
    } else if (OPAL_UNLIKELY(xs_is_progress_due(xs_btl->gate))) {
        opal_progress();
    }
    return MPI_SUCCESS;
}

static inline int rput(const void *source, int source_count, ompi_datatype_t *source_type, int rank, ptrdiff_t displacement,
                       int count, ompi_datatype_t *type, ompi_win_t *win, ompi_request_t **request)
{
    const xs_array array = {xs_window_of(win), rank, displacement, count, type};
    const xs_lock_token token = xs_fast_begin(array.window);
    const bool is_done = source_type == type && source_count == count && xs_fast_put(array, source);
    xs_fast_end(token);
    if (is_done) {
        return complete_at_once(request);
    }
    return xs_start_put(source, source_count, source_type, rank, displacement, count, type, win, request);
}

static inline int rget(void *result, int result_count, ompi_datatype_t *result_type, int rank, ptrdiff_t displacement, int count,
                       ompi_datatype_t *type, ompi_win_t *win, ompi_request_t **request)
{
    const xs_array array = {xs_window_of(win), rank, displacement, count, type};
    const xs_lock_token token = xs_fast_begin(array.window);
    const bool is_done = result_type == type && result_count == count && xs_fast_get(array, result);
    xs_fast_end(token);
    if (is_done) {
        return complete_at_once(request);
    }
    return xs_start_get(result, result_count, result_type, rank, displacement, count, type, win, request);
}

static inline int raccumulate(const void *source, int source_count, ompi_datatype_t *source_type, int rank, ptrdiff_t displacement,
                              int count, ompi_datatype_t *type, ompi_op_t *op, ompi_win_t *win, ompi_request_t **request)
{
    const xs_array array = {xs_window_of(win), rank, displacement, count, type};
    const xs_lock_token token = xs_fast_begin(array.window);
    const bool is_done = source_type == type && source_count == count && xs_fast_accumulate(array, op, source, NULL);
    xs_fast_end(token);
    if (is_done) {
        return complete_at_once(request);
    }
    return xs_start_accumulate(source, source_count, source_type, rank, displacement, count, type, op, win, request);
}

static inline int rget_accumulate(const void *source, int source_count, ompi_datatype_t *source_type, void *result, int result_count,
                                  ompi_datatype_t *result_type, int rank, ptrdiff_t displacement, int count, ompi_datatype_t *type,
                                  ompi_op_t *op, ompi_win_t *win, ompi_request_t **request)
{
    const xs_array array = {xs_window_of(win), rank, displacement, count, type};
    const bool is_source_alike = op == MPI_NO_OP || (source_type == type && source_count == count);
    const xs_lock_token token = xs_fast_begin(array.window);
    const bool is_done = is_source_alike && result_type == type && result_count == count && xs_fast_accumulate(array, op, source, result);
    xs_fast_end(token);
    if (is_done) {
        return complete_at_once(request);
    }
    return xs_start_fetch(source, source_count, source_type, result, result_count, result_type, rank, displacement, count, type, op,
                          win, request);
}

static int compare_and_swap(const void *source, const void *expected, void *result, ompi_datatype_t *type, int rank,
                            ptrdiff_t displacement, ompi_win_t *win)
{
    const xs_array array = {xs_window_of(win), rank, displacement, 1, type};
    const xs_lock_token token = xs_fast_begin(array.window);
    const bool is_done = xs_fast_compare_and_swap(array, source, expected, result);
    xs_fast_end(token);
    if (is_done) {
        return complete_at_once(NULL);
    }
    return xs_start_compare_and_swap(source, expected, result, type, rank, displacement, win);
}

__attribute__((flatten))
static int put(const void *source, int source_count, ompi_datatype_t *source_type, int rank, ptrdiff_t displacement, int count,
               ompi_datatype_t *type, ompi_win_t *win)
{
    return rput(source, source_count, source_type, rank, displacement, count, type, win, NULL);
}

__attribute__((flatten))
static int get(void *result, int result_count, ompi_datatype_t *result_type, int rank, ptrdiff_t displacement, int count,
               ompi_datatype_t *type, ompi_win_t *win)
{
    return rget(result, result_count, result_type, rank, displacement, count, type, win, NULL);
}

__attribute__((flatten))
static int accumulate(const void *source, int source_count, ompi_datatype_t *source_type, int rank, ptrdiff_t displacement,
                      int count, ompi_datatype_t *type, ompi_op_t *op, ompi_win_t *win)
{
    return raccumulate(source, source_count, source_type, rank, displacement, count, type, op, win, NULL);
}

__attribute__((flatten))
static int get_accumulate(const void *source, int source_count, ompi_datatype_t *source_type, void *result, int result_count,
                          ompi_datatype_t *result_type, int rank, ptrdiff_t displacement, int count, ompi_datatype_t *type,
                          ompi_op_t *op, ompi_win_t *win)
{
    return rget_accumulate(source, source_count, source_type, result, result_count, result_type, rank, displacement, count, type,
                           op, win, NULL);
}

__attribute__((flatten))
static int fetch_and_op(const void *source, void *result, ompi_datatype_t *type, int rank, ptrdiff_t displacement, ompi_op_t *op,
                        ompi_win_t *win)
{
    return rget_accumulate(source, 1, type, result, 1, type, rank, displacement, 1, type, op, win, NULL);
}

void xs_set_operations(ompi_osc_base_module_t *module)
{
    module->osc_put = put;
    module->osc_get = get;
    module->osc_accumulate = accumulate;
    module->osc_get_accumulate = get_accumulate;
    module->osc_fetch_and_op = fetch_and_op;
    module->osc_compare_and_swap = compare_and_swap;
    module->osc_rput = rput;
    module->osc_rget = rget;
    module->osc_raccumulate = raccumulate;
    module->osc_rget_accumulate = rget_accumulate;
}
