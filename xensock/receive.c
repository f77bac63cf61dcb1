/* The slow path of receiving, through Go. The fast path is xs_receive in engine.h. */
#include "engine.h"

int xs_receive_via_go(xs_link *link)
{
    for (int count = 0; count < XS_MAX_PER_TURN; count++) {
        xs_incoming m = {0};
        xs_status status = GO(recv, link->handle, &m);
        if (status == XS_WAIT) {
            xs_socket_register(link);
            return count;
        }
        if (status != XS_DONE) {
            xs_notify_end(link, status);
            return count;
        }
        xs_mark_defined(m.payload, m.size);
        xs_deliver(link, m.tag, m.payload, m.size);
    }
    GO(release, link->handle);
    return XS_MAX_PER_TURN;
}
