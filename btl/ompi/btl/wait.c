/* Tells libxensock when a thread is blocked in Open MPI. A progress function cannot see whether MPI_Wait or MPI_Test has
 * called it, and only the first may sleep. So this puts itself into the two tables through which blocking calls go. */
#include "btl_xensock.h"

#include "ompi/communicator/communicator.h"
#include "ompi/datatype/ompi_datatype.h"
#include "ompi/mca/pml/pml.h"
#include "ompi/request/request.h"

#include "xensock/wait.h"

/* The tables as they were. These change only while Open MPI starts or finalizes, with one thread. */
static mca_pml_base_module_t pml;
static ompi_request_fns_t requests;
static bool is_wrapped;

/* The call is written twice, so that a program with one thread need not save its arguments first. */
#define BLOCKING(call)                                                                                                \
    ({                                                                                                                \
        int status_;                                                                                                  \
        if (OPAL_LIKELY(!opal_using_threads())) {                                                                     \
            xs_enter_wait(&xs_waits.only);                                                                            \
            status_ = call;                                                                                           \
            xs_leave_wait(&xs_waits.only);                                                                            \
        } else {                                                                                                      \
            xs_begin_wait();                                                                                          \
            status_ = call;                                                                                           \
            xs_end_wait();                                                                                            \
        }                                                                                                             \
        status_;                                                                                                      \
    })

static int blocking_send(const void *buffer, size_t count, ompi_datatype_t *type, int to, int tag,
                         mca_pml_base_send_mode_t mode, ompi_communicator_t *comm)
{
    return BLOCKING(pml.pml_send(buffer, count, type, to, tag, mode, comm));
}

static int blocking_recv(void *buffer, size_t count, ompi_datatype_t *type, int from, int tag, ompi_communicator_t *comm,
                         ompi_status_public_t *status)
{
    return BLOCKING(pml.pml_recv(buffer, count, type, from, tag, comm, status));
}

static int blocking_mrecv(void *buffer, size_t count, ompi_datatype_t *type, struct ompi_message_t **message,
                          ompi_status_public_t *status)
{
    return BLOCKING(pml.pml_mrecv(buffer, count, type, message, status));
}

static int blocking_probe(int from, int tag, ompi_communicator_t *comm, ompi_status_public_t *status)
{
    return BLOCKING(pml.pml_probe(from, tag, comm, status));
}

static int blocking_mprobe(int from, int tag, ompi_communicator_t *comm, struct ompi_message_t **message,
                           ompi_status_public_t *status)
{
    return BLOCKING(pml.pml_mprobe(from, tag, comm, message, status));
}

static int blocking_wait(ompi_request_t **request, ompi_status_public_t *status)
{
    return BLOCKING(requests.req_wait(request, status));
}

static int blocking_wait_any(size_t count, ompi_request_t **list, int *index, ompi_status_public_t *status)
{
    return BLOCKING(requests.req_wait_any(count, list, index, status));
}

static int blocking_wait_all(size_t count, ompi_request_t **list, ompi_status_public_t *statuses)
{
    return BLOCKING(requests.req_wait_all(count, list, statuses));
}

static int blocking_wait_some(size_t count, ompi_request_t **list, int *done, int *indices, ompi_status_public_t *statuses)
{
    return BLOCKING(requests.req_wait_some(count, list, done, indices, statuses));
}

/* These two may complete a sleeping thread's request by way of the self BTL, or need its progress in another BTL. */
static int stirring_isend(const void *buffer, size_t count, ompi_datatype_t *type, int to, int tag,
                          mca_pml_base_send_mode_t mode, ompi_communicator_t *comm, ompi_request_t **request)
{
    const int status = pml.pml_isend(buffer, count, type, to, tag, mode, comm, request);
    xs_stir();
    return status;
}

static int stirring_irecv(void *buffer, size_t count, ompi_datatype_t *type, int from, int tag, ompi_communicator_t *comm,
                          ompi_request_t **request)
{
    const int status = pml.pml_irecv(buffer, count, type, from, tag, comm, request);
    xs_stir();
    return status;
}

#define PML_ENTRIES(F)                                                                                                \
    F(mca_pml, pml, pml_send, blocking_send)                                                                          \
    F(mca_pml, pml, pml_recv, blocking_recv)                                                                          \
    F(mca_pml, pml, pml_mrecv, blocking_mrecv)                                                                        \
    F(mca_pml, pml, pml_probe, blocking_probe)                                                                        \
    F(mca_pml, pml, pml_mprobe, blocking_mprobe)
#define REQUEST_ENTRIES(F)                                                                                            \
    F(ompi_request_functions, requests, req_wait, blocking_wait)                                                      \
    F(ompi_request_functions, requests, req_wait_any, blocking_wait_any)                                              \
    F(ompi_request_functions, requests, req_wait_all, blocking_wait_all)                                              \
    F(ompi_request_functions, requests, req_wait_some, blocking_wait_some)
#define THREADED_ENTRIES(F)                                                                                           \
    F(mca_pml, pml, pml_isend, stirring_isend)                                                                        \
    F(mca_pml, pml, pml_irecv, stirring_irecv)

#define WRAP(table, original, entry, wrapper) table.entry = wrapper;
#define UNWRAP(table, original, entry, wrapper)                                                                       \
    if (table.entry == wrapper) {                                                                                     \
        table.entry = original.entry;                                                                                 \
    }

void xs_wrap_blocking_calls(void)
{
    if (is_wrapped || !xs_waits.may_sleep) {
        return;
    }
    xs_waits.may_sleep = mca_btl_xensock_service.is_under_pml() && xs_find_other_sources();
    if (!xs_waits.may_sleep) {
        return;
    }
    is_wrapped = true;
    pml = mca_pml;
    requests = ompi_request_functions;
    PML_ENTRIES(WRAP)
    REQUEST_ENTRIES(WRAP)
    if (opal_using_threads()) {
        THREADED_ENTRIES(WRAP)
    }
}

void xs_unwrap_blocking_calls(void)
{
    is_wrapped = false;
    PML_ENTRIES(UNWRAP)
    REQUEST_ENTRIES(UNWRAP)
    THREADED_ENTRIES(UNWRAP)
}

int xs_btl_progress(void)
{
    return xs_progress_or_sleep(xs_poll_other_sources);
}
