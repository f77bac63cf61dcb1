/* The slow paths of receive.h. */
#include "receive.h"

void xs_deliver_unusual(xs_endpoint *endpoint, uint8_t tag, const void *payload, size_t size)
{
    if (xs.closing) {
        return;
    }
    if (tag == XS_TAG_REMOTE && xs.on_remote != NULL) {
        xs.on_remote(endpoint, payload, size);
        return;
    }
    fprintf(stderr, "xensock: rank %u sent a message with tag %u, which nothing here receives; "
            "do all ranks run the same Open MPI?\n", endpoint->name.vpid, tag);
    xs_fail(endpoint);
}

static void end(xs_endpoint *endpoint, xs_status status)
{
    if (endpoint->ended) {
        return;
    }
    endpoint->ended = true;
    if (status == XS_FAILED && !xs.closing) {
        xs_fail(endpoint);
    }
    if (!xs.closing && xs.on_end != NULL) {
        xs.on_end(endpoint);
    }
}

/* For all but whole messages in a sound ring. */
int xs_receive_through_go(xs_endpoint *endpoint)
{
    for (int count = 0; count < XS_BATCH; count++) {
        xs_incoming m = {0};
        xs_status status = GO(xs_go_recv(endpoint->link, &m));
        if (status != XS_DONE) {
            if (status == XS_WAIT) {
                xs_socket_note(endpoint);
            } else {
                end(endpoint, status);
            }
            return count;
        }
        xs_deliver(endpoint, m.tag, m.payload, m.size);
    }
    GO(xs_go_release(endpoint->link));
    return XS_BATCH;
}
