/* Making and freeing a window. */
#include "origin.h"

#include "ompi/mca/osc/base/base.h"

int xs_barrier(const xs_window *window)
{
    ompi_communicator_t *comm = window->comm;
    return comm->c_coll->coll_barrier(comm, comm->c_coll->coll_barrier_module);
}

int xs_allreduce(ompi_communicator_t *comm, int *value, ompi_op_t *op)
{
    return comm->c_coll->coll_allreduce(MPI_IN_PLACE, value, 1, MPI_INT, op, comm, comm->c_coll->coll_allreduce_module);
}

static int attach(ompi_win_t *win, void *base, size_t size)
{
    xs_osc_lock();
    const int error = xs_memory_attach(&xs_window_of(win)->memory, base, size);
    xs_osc_unlock();
    return error;
}

static int detach(ompi_win_t *win, const void *base)
{
    xs_osc_lock();
    const int error = xs_memory_detach(&xs_window_of(win)->memory, base);
    xs_osc_unlock();
    return error;
}

/* MPI 4.1 allows this on created and allocated windows. Memory that is out of reach has a size of 0.
 * So has a neighbour's area, which a drain may take away at any time. */
static int query_shared(ompi_win_t *win, int rank, size_t *size, int *disp_unit, void *base)
{
    xs_window *window = xs_window_of(win);
    if (window->memory.is_dynamic) {
        return MPI_ERR_RMA_FLAVOR;
    }
    /* MPI_PROC_NULL stands for the first rank that has any memory. */
    const int last = rank == MPI_PROC_NULL ? window->size - 1 : rank;
    int found = rank == MPI_PROC_NULL ? 0 : rank;
    while (found < last && window->ranks[found].size == 0) {
        found++;
    }
    xs_osc_lock();
    const xs_member *member = xs_member_at(window, found);
    *size = member->is_direct && member->area == NULL ? window->ranks[found].size : 0;
    *disp_unit = (int) window->ranks[found].disp_unit;
    *(void **) base = *size > 0 ? member->base : NULL;
    xs_osc_unlock();
    return MPI_SUCCESS;
}

static void destroy(xs_window *window)
{
    xs_unregister(window);
    xs_group_forget(&window->targets);
    xs_group_forget(&window->origins);
    xs_memory_detach_all(&window->memory);
    xs_segment_close(&window->segment);
    xs_sharing_close(&window->sharing);
    ompi_comm_free(&window->comm);
    free(window->members);
    free(window->ranks);
    free(window);
}

/* MPI_Finalize frees the windows that a program has left, in whatever epoch. Open MPI cannot
 * keep a window whose freeing has failed, so a dead rank is no error here. */
static int free_window(ompi_win_t *win)
{
    xs_window *window = xs_window_of(win);
    xs_osc_lock();
    if (xs_is_passive(window)) {
        xs_unlock_members(window);
    } else if (window->access != XS_STARTED) {
        xs_flush_window(window, XS_AT_TARGET);
    }
    xs_sharing_leave_all(window);
    xs_osc_unlock();
    xs_barrier(window);
    destroy(window);
    return OMPI_SUCCESS;
}

/* Returns the alignment that the info asks for, rounded up to a power of two. */
static size_t alignment_in(opal_info_t *info)
{
    size_t wanted = 1, alignment = 1;
#if OMPI_MAJOR_VERSION >= 5
    ompi_osc_base_set_memory_alignment(info, &wanted);
#endif
    while (alignment < wanted) {
        alignment *= 2;
    }
    return alignment;
}

/* Exchanges the ranks' details, and allocates memory. When this returns, every rank is ready for commands. */
static int exchange_info(xs_window *window, int disp_unit, opal_info_t *info, int flavor)
{
    ompi_communicator_t *comm = window->comm;
    xs_rank_info own = {.size = window->memory.size, .alignment = alignment_in(info), .disp_unit = (uint32_t) disp_unit,
                        .number = window->number};
    if (flavor == MPI_WIN_FLAVOR_ALLOCATE && !xs_is_in_one_guest(window)) {
        xs_sharing_open(window, &own);
    }
    int error = comm->c_coll->coll_allgather(&own, sizeof own, MPI_BYTE, window->ranks, sizeof own, MPI_BYTE, comm,
                                             comm->c_coll->coll_allgather_module);
    if (error != OMPI_SUCCESS) {
        return error;
    }
    int has_memory = flavor != MPI_WIN_FLAVOR_ALLOCATE || window->sharing.area != NULL || xs_segment_open(window);
    if (!has_memory) {
        xs_btl->log("there is no memory for a window of %zu bytes", window->memory.size);
    }
    error = xs_allreduce(comm, &has_memory, MPI_LAND);
    return xs_first_error(error, has_memory ? OMPI_SUCCESS : MPI_ERR_NO_MEM);
}

int xs_window_create(ompi_win_t *win, void **base, size_t size, int disp_unit, ompi_communicator_t *comm, opal_info_t *info,
                     int flavor, int *model)
{
    ompi_communicator_t *own_comm;
    int error = ompi_comm_dup(comm, &own_comm);
    if (error != OMPI_SUCCESS) {
        return error;
    }
    const size_t ranks = (size_t) ompi_comm_size(comm);
    xs_window *window = xs_check_alloc(malloc(sizeof *window));
    *window = (xs_window){
        .module = {.osc_win_shared_query = query_shared, .osc_win_attach = attach, .osc_win_detach = detach,
                   .osc_free = free_window},
        .win = win,
        .comm = own_comm,
        .rank = ompi_comm_rank(comm),
        .size = ompi_comm_size(comm),
        .ranks = xs_check_alloc(calloc(ranks, sizeof *window->ranks)),
        .members = xs_check_alloc(calloc(ranks, sizeof *window->members)),
        .memory = {.base = flavor == MPI_WIN_FLAVOR_CREATE ? *base : NULL, .size = size,
                   .is_dynamic = flavor == MPI_WIN_FLAVOR_DYNAMIC},
    };
    xs_set_operations(&window->module);
    xs_set_active_sync(&window->module);
    xs_set_passive_sync(&window->module);
    xs_register(window);
    error = exchange_info(window, disp_unit, info, flavor);
    if (error != OMPI_SUCCESS) {
        destroy(window);
        return error;
    }
    if (flavor == MPI_WIN_FLAVOR_ALLOCATE) {
        *base = window->memory.base;
    }
    *model = MPI_WIN_UNIFIED;
    win->w_osc_module = &window->module;
    xs_subscribe_to_info(win);
    return OMPI_SUCCESS;
}
