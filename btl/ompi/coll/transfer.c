/* Transfers of which at least one half goes through the PML. That reaches other hosts by the best
 * network, and the ranks in this guest by Open MPI's own shared memory. */
#include "transfer.h"

#include "ompi/mca/coll/base/coll_tags.h"
#include "ompi/mca/pml/pml.h"

#include "pool.h"

/* The collectives of a communicator do not overlap, so they can all have one tag, and share it with Open MPI's own. */
enum { TAG = MCA_COLL_BASE_TAG_ALLREDUCE };

static size_t count_of(const xs_buffer *data)
{
    return data->type != NULL ? data->count : data->size;
}

static ompi_datatype_t *type_of(const xs_buffer *data)
{
    return data->type != NULL ? (ompi_datatype_t *) data->type : MPI_BYTE;
}

static int send_by_pml(xs_module *module, int to, const xs_buffer *data)
{
    return MCA_PML_CALL(send(data->base, count_of(data), type_of(data), to, TAG, MCA_PML_BASE_SEND_STANDARD, module->comm));
}

static int receive_by_pml(xs_module *module, int from, xs_sink *sink)
{
    ompi_status_public_t status = {0};
    const xs_buffer *data = &sink->data;
    const int error = MCA_PML_CALL(recv(data->base, count_of(data), type_of(data), from, TAG, module->comm, &status));
    sink->received = status._ucount;
    return error;
}

/* Waits for a request, even after an earlier error, as it uses the caller's buffer. It returns the first error. */
static int finish(ompi_request_t *request, ompi_status_public_t *status, int earlier_error)
{
    if (earlier_error != OMPI_SUCCESS) {
        ompi_request_cancel(request);
    }
    const int error = ompi_request_wait(&request, status);
    if (request != MPI_REQUEST_NULL) {
        ompi_request_free(&request); /* a wait keeps one that has failed */
    }
    return earlier_error != OMPI_SUCCESS ? earlier_error : error;
}

static int send_while_receiving_by_pml(xs_module *module, int to, const xs_buffer *data, int from, xs_sink *sink)
{
    ompi_request_t *request;
    ompi_status_public_t status = {0};
    const xs_buffer *room = &sink->data;
    int error = MCA_PML_CALL(irecv(room->base, count_of(room), type_of(room), from, TAG, module->comm, &request));
    if (error != OMPI_SUCCESS) {
        return error;
    }
    const bool uses_link = module->topology.routes[to].uses_link;
    error = uses_link ? xs_stream(module, to, data, XS_NOBODY, NULL) : send_by_pml(module, to, data);
    error = finish(request, &status, error);
    sink->received = status._ucount;
    return error;
}

static int receive_while_sending_by_pml(xs_module *module, int to, const xs_buffer *data, int from, xs_sink *sink)
{
    ompi_request_t *request;
    int error = MCA_PML_CALL(
        isend(data->base, count_of(data), type_of(data), to, TAG, MCA_PML_BASE_SEND_STANDARD, module->comm, &request));
    if (error != OMPI_SUCCESS) {
        return error;
    }
    error = xs_stream(module, XS_NOBODY, NULL, from, sink);
    return finish(request, MPI_STATUS_IGNORE, error);
}

static int transfer_as_is(xs_module *module, int to, const xs_buffer *data, int from, xs_sink *sink)
{
    if (from == XS_NOBODY) {
        return send_by_pml(module, to, data);
    }
    if (to == XS_NOBODY) {
        return receive_by_pml(module, from, sink);
    }
    if (!module->topology.routes[from].uses_link) {
        return send_while_receiving_by_pml(module, to, data, from, sink);
    }
    return receive_while_sending_by_pml(module, to, data, from, sink);
}

/* For a datatype that the PML would get wrong. */
static int transfer_packed(xs_module *module, int to, const xs_buffer *data, int from, xs_sink *sink)
{
    const size_t sent = to != XS_NOBODY ? data->size : 0, room = from != XS_NOBODY ? sink->data.size : 0;
    char *packed = xs_pool_get(sent + room);
    if (packed == NULL) {
        return OMPI_ERR_OUT_OF_RESOURCE;
    }
    if (sent > 0) {
        xs_gather(packed, data, sent);
    }
    const xs_buffer packed_data = xs_plain_buffer(packed, sent);
    xs_sink packed_sink = {.data = xs_plain_buffer(packed + sent, room)};
    const int error = transfer_as_is(module, to, &packed_data, from, &packed_sink);
    if (room > 0 && error == OMPI_SUCCESS) {
        xs_scatter(&sink->data, packed + sent, packed_sink.received);
        sink->received = packed_sink.received;
    }
    xs_pool_put(packed);
    return error;
}

static bool is_mishandled(const xs_buffer *data)
{
    return data->type != NULL && xs_is_mishandled(data->type);
}

int xs_transfer_by_pml(xs_module *module, int to, const xs_buffer *data, int from, xs_sink *sink)
{
    if ((xs_needs_pml(module, to) && is_mishandled(data)) || (xs_needs_pml(module, from) && is_mishandled(&sink->data))) {
        return transfer_packed(module, to, data, from, sink);
    }
    return transfer_as_is(module, to, data, from, sink);
}
