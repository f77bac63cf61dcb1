/* Ends the sends to a dead peer. A BTL should report each failed fragment to its callback, but ob1 cannot take that:
 *
 *   - A wait fails such a request by itself, and ob1 may then use it again while its fragments are still queued.
 *   - An error for a request that is already complete ends the job.
 *   - After one error, later buffered sends to that peer keep their room in the attached buffer for ever.
 *   - A long buffered send that awaits the peer's answer has no fragment to report at all.
 *
 * So this works on the requests. They lie in a pool that lasts as long as the PML, so an old one can be looked at. */
#include "ulfm.h"

#if OPAL_ENABLE_FT_MPI

#include "ompi/mca/pml/base/pml_base_bsend.h"
#include "ompi/mca/pml/base/pml_base_sendreq.h"
#include "opal/class/opal_hash_table.h"

#include "ob1.h"

typedef mca_pml_base_send_request_t send_request;

static opal_mutex_t lock = OPAL_MUTEX_STATIC_INIT;
/* The requests that have ever had room in the attached buffer, by address. The lock guards the table. */
static opal_hash_table_t buffered;

void xs_ulfm_open(void)
{
    OBJ_CONSTRUCT(&buffered, opal_hash_table_t);
    opal_hash_table_init(&buffered, 16);
}

void xs_ulfm_close(void)
{
    OBJ_DESTRUCT(&buffered);
}

/* Returns NULL for a fragment that is no part of a send. */
static send_request *send_of(const xs_frag *frag)
{
    switch (frag->request.message.tag) {
    case XS_OB1_EAGER:
    case XS_OB1_RENDEZVOUS:
    case XS_OB1_GET_RENDEZVOUS:
    case XS_OB1_LATER_PART:
    case XS_OB1_EXTENDED:
        return frag->base.des_cbdata;
    default:
        return NULL;
    }
}

static bool has_buffer(const send_request *send)
{
    return send->req_send_mode == MCA_PML_BASE_SEND_BUFFERED && send->req_addr != send->req_base.req_addr;
}

static bool is_under_way_to(const send_request *send, const xs_endpoint *endpoint)
{
    const bool is_in_use = send->req_base.req_ompi.req_state != OMPI_REQUEST_INVALID && !send->req_base.req_pml_complete;
    return is_in_use && opal_compare_proc(send->req_base.req_proc->super.proc_name, endpoint->name) == 0;
}

void xs_ulfm_note(xs_frag *frag)
{
    send_request *send = send_of(frag);
    if (send == NULL) {
        return;
    }
    frag->send_size = send->req_bytes_packed;
    if (has_buffer(send) && frag->request.message.tag != XS_OB1_LATER_PART) {
        OPAL_THREAD_LOCK(&lock);
        const int rc = opal_hash_table_set_value_uint64(&buffered, (uintptr_t) send, send);
        OPAL_THREAD_UNLOCK(&lock);
        xs_abort_unless_allocated(rc == OPAL_SUCCESS);
    }
}

static void free_buffer(send_request *send, const xs_endpoint *endpoint)
{
    if (!has_buffer(send)) {
        return;
    }
    /* Orders the look at the buffer before that at the request. Until that is complete, a thread is filling the buffer. */
    opal_atomic_rmb();
    if (REQUEST_COMPLETE(&send->req_base.req_ompi) && is_under_way_to(send, endpoint)) {
        mca_pml_base_bsend_request_fini(&send->req_base.req_ompi);
    }
}

void xs_ulfm_free_buffers(const xs_endpoint *endpoint)
{
    uint64_t address;
    send_request *send;
    OPAL_THREAD_LOCK(&lock);
    OPAL_HASH_TABLE_FOREACH(address, uint64, send, &buffered) {
        free_buffer(send, endpoint);
    }
    OPAL_THREAD_UNLOCK(&lock);
}

/* Has ob1 count a message's first fragment as gone, which ends a short send. After a later
 * one, ob1 would read on in memory that the program may have taken back. */
static void count_as_gone(xs_endpoint *endpoint, xs_frag *frag)
{
    if (frag->request.message.tag != XS_OB1_LATER_PART) {
        frag->base.des_cbfunc(endpoint->module, endpoint, &frag->base, OPAL_SUCCESS);
    }
}

void xs_ulfm_fail_frag(xs_endpoint *endpoint, xs_frag *frag)
{
    send_request *send = send_of(frag);
    /* If the request has been used again for as many bytes to the same peer, it must end in the same way. */
    if (send == NULL || !is_under_way_to(send, endpoint) || send->req_bytes_packed != frag->send_size) {
        return;
    }
    free_buffer(send, endpoint);
    ompi_request_t *request = &send->req_base.req_ompi;
    if (send->req_base.req_free_called) {
        count_as_gone(endpoint, frag);
        return;
    }
    /* With threads, another may be failing the request just now. Every wait and test does that, so it is left to them. */
    if (REQUEST_COMPLETE(request) || opal_using_threads()) {
        return;
    }
    request->req_status.MPI_ERROR = MPI_ERR_PROC_FAILED;
    count_as_gone(endpoint, frag);
    /* This completes a long send, as a wait would. */
    ompi_request_is_failed(request);
}

#endif
