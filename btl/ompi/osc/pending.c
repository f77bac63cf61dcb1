/* The life of an xs_pending, and of the MPI request that it may have. */
#include "pending.h"

xs_pending *xs_finished;
static xs_pending *spare;

xs_pending *xs_pending_new(ompi_datatype_t *type)
{
    xs_pending *pending = spare;
    if (pending != NULL) {
        spare = pending->next;
    } else {
        pending = xs_check_alloc(malloc(sizeof *pending));
    }
    pending->next = NULL;
    pending->type = NULL;
    pending->request = NULL;
    pending->error = MPI_SUCCESS;
    pending->remaining = 0;
    pending->is_streamed = false;
    pending->result.converts = false;
    if (type != NULL && !ompi_datatype_is_predefined(type)) {
        OBJ_RETAIN(type);
        pending->type = type;
    }
    return pending;
}

static int free_request(ompi_request_t **handle)
{
    ompi_request_t *request = *handle;
    *handle = MPI_REQUEST_NULL;
    OMPI_REQUEST_FINI(request);
    OBJ_RELEASE(request);
    return OMPI_SUCCESS;
}

static int cancel_request(ompi_request_t *request, int complete)
{
    return MPI_ERR_REQUEST;
}

ompi_request_t *xs_pending_request(xs_pending *pending, ompi_win_t *win)
{
    ompi_request_t *request = xs_check_alloc(OBJ_NEW(ompi_request_t));
    OMPI_REQUEST_INIT(request, false);
    request->req_type = OMPI_REQUEST_WIN;
    request->req_state = OMPI_REQUEST_ACTIVE;
    request->req_status = ompi_status_empty;
    request->req_mpi_object.win = win;
    request->req_free = free_request;
    request->req_cancel = cancel_request;
    OBJ_RETAIN(request);
    pending->request = request;
    return request;
}

static void recycle(xs_pending *pending)
{
    pending->next = spare;
    spare = pending;
}

void xs_pending_finish(xs_pending *pending)
{
    xs_cursor_close(&pending->result);
    if (pending->type == NULL && pending->request == NULL) {
        recycle(pending);
        return;
    }
    pending->next = xs_finished;
    __atomic_store_n(&xs_finished, pending, __ATOMIC_RELAXED);
}

/* The lock is not held, as releasing a datatype may run the program's callbacks. */
static void release_references(xs_pending *pending)
{
    if (pending->type != NULL) {
        OBJ_RELEASE(pending->type);
    }
    if (pending->request != NULL) {
        pending->request->req_status.MPI_ERROR = pending->error;
        ompi_request_complete(pending->request, true);
        OBJ_RELEASE(pending->request);
    }
}

int xs_pending_reap(void)
{
    int count = 0;
    xs_osc_lock();
    for (; xs_finished != NULL; count++) {
        xs_pending *pending = xs_finished;
        __atomic_store_n(&xs_finished, pending->next, __ATOMIC_RELAXED);
        xs_osc_unlock();
        release_references(pending);
        xs_osc_lock();
        recycle(pending);
    }
    xs_osc_unlock();
    return count;
}

void xs_pending_trim(void)
{
    while (spare != NULL) {
        xs_pending *unused = spare;
        spare = unused->next;
        free(unused);
    }
}
