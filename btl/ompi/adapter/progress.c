/* Receiving, and the loop over all peers. */
#include "xensock.h"

#include <sched.h>

static xs_endpoint *active; /* those whose links have begun */

void xs_watch(xs_endpoint *endpoint)
{
    endpoint->next_active = active;
    active = endpoint;
}

void xs_watch_none(void)
{
    active = NULL;
}

static inline void deliver(xs_endpoint *endpoint, uint8_t tag, const void *payload, size_t size)
{
    if (OPAL_UNLIKELY(xs.closing)) {
        return;
    }
    if (OPAL_LIKELY(tag < MCA_BTL_TAG_MAX && mca_btl_base_active_message_trigger[tag].cbfunc != NULL)) {
        mca_btl_base_segment_t segment = {.seg_addr.pval = (void *) payload, .seg_len = size};
        xs_hand_over(endpoint->module, endpoint, tag, &segment, 1);
    } else if (tag == XS_TAG_REMOTE && xs.on_remote != NULL) {
        xs.on_remote(endpoint, payload, size);
    } else {
        fprintf(stderr, "xensock: rank %u sent a message with tag %u, which nothing here receives; "
                "do all ranks run the same Open MPI?\n", endpoint->name.vpid, tag);
        xs_fail(endpoint);
    }
}

/* For all but whole messages in a sound ring. */
static __attribute__((noinline)) int receive_through_go(xs_endpoint *endpoint)
{
    for (int count = 0; count < XS_BATCH; count++) {
        xs_incoming m = {0};
        xs_status status = GO(xs_go_recv(endpoint->link, &m));
        if (status == XS_FAILED && !xs.closing) {
            xs_fail(endpoint);
        }
        if (status != XS_DONE) {
            if (status != XS_WAIT && !xs.closing && xs.on_end != NULL) {
                xs.on_end(endpoint);
            }
            return count;
        }
        deliver(endpoint, m.tag, m.payload, m.size);
    }
    GO(xs_go_release(endpoint->link));
    return XS_BATCH;
}

static inline int receive(xs_endpoint *endpoint)
{
    for (int count = 0; count < XS_BATCH; count++) {
        xs_record record;
        xs_port_result result = xs_port_peek(endpoint->port, &record);
        if (result != XS_PORT_OK) {
            return result == XS_PORT_WAIT ? count : count + receive_through_go(endpoint);
        }
        deliver(endpoint, record.tag, record.payload, record.length);
        xs_port_advance(endpoint->port, &record);
    }
    return XS_BATCH;
}

/* Apart, so that its signal mask is not on the stack of the ring's path. */
static __attribute__((noinline)) void poll_sockets(void)
{
    GO(xs_go_poll());
}

int xs_progress(void)
{
    /* Keeps out other threads, and a callback that calls progress. */
    static opal_atomic_int32_t running;
    if (OPAL_THREAD_SWAP_32(&running, 1) != 0) {
        return 0;
    }
    if (OPAL_UNLIKELY(__atomic_load_n(&xs.signals->arrivals, __ATOMIC_RELAXED))) {
        xs_activate_arrivals();
    }
    if (__atomic_load_n(&xs.signals->sockets, __ATOMIC_RELAXED)) {
        poll_sockets();
    }
    int count = 0;
    for (xs_endpoint *endpoint = active; endpoint != NULL; endpoint = endpoint->next_active) {
        count += receive(endpoint);
        if (OPAL_UNLIKELY(__atomic_load_n(&endpoint->first, __ATOMIC_RELAXED) != NULL)) {
            count += xs_flush(endpoint);
        }
    }
    __atomic_store_n(&running, 0, __ATOMIC_RELEASE);
    return count;
}

/* Sends whose requests were freed may still be queued at the end. What arrives
 * meanwhile is dropped, so that two ranks cannot wait for each other's room. */
void xs_finish_sends(void)
{
    for (bool queued = true; queued; sched_yield()) {
        xs_progress();
        queued = false;
        for (xs_endpoint *endpoint = active; endpoint != NULL; endpoint = endpoint->next_active) {
            queued = queued || endpoint->first != NULL;
        }
    }
}
