/* Sends and receives on guarded rings, whose pages can be replaced at any moment. The fast
 * paths refuse every record of such a ring, and come here before they would call Go. */
#include "engine.h"

#include "../ringbuf/guard.h"
#include "alloc.h"

/* The checked copy of the message that is being delivered. The thread that runs progress owns it. */
static struct {
    char *bytes;
    size_t size;
} copy;

/* Enters the gate only if the ring behind it has a guard. */
static bool enter_if_guarded(struct xs_gate *gate, const struct xs_guard *guard)
{
    if (!xs_gate_enter(gate)) {
        return false;
    }
    if (xs_guard_is_on(guard)) {
        return true;
    }
    xs_gate_leave(gate);
    return false;
}

xs_fast_result xs_send_off_fast_path(xs_link *link, const xs_message *message)
{
    struct xs_fast_path *fast = link->fast;
    struct xs_writer *w = &fast->writer;
    if (!enter_if_guarded(&fast->out, &w->guard)) {
        return xs_socket_send(link, message);
    }
    const xs_ring_result result = xs_guarded_write(w, message->tag, 0, message->head, message->head_size, message->body, message->body_size);
    if (result == XS_RING_OK && xs_engine.under_valgrind) {
        /* xs_commit explains this. */
        const uint64_t span = xs_span(xs_size_of(message) + XS_SUM_SIZE);
        xs_mark_defined(xs_header(&w->slots, w->pos - span), span);
    }
    const bool must_wake = result == XS_RING_OK && xs_bell_is_wanted(&w->bell);
    xs_gate_leave(&fast->out);
    if (must_wake) {
        xs_send_wake(link);
    }
    return result == XS_RING_OK ? XS_FAST_OK : xs_fast_refusal(fast, result);
}

/* Returns room for any record of the ring. Only as much of it as records fill takes memory. */
static char *room_for(const struct xs_reader *r)
{
    const size_t size = r->slots.size / 2 + XS_SLACK;
    if (copy.size < size) {
        free(copy.bytes);
        copy.bytes = xs_check_alloc(calloc(1, size));
        copy.size = size;
    }
    return copy.bytes;
}

/* Delivers one whole message. */
static xs_fast_result receive_one(xs_link *link)
{
    struct xs_fast_path *fast = link->fast;
    if (!enter_if_guarded(&fast->in, &fast->reader.guard)) {
        return XS_FAST_CALL_GO;
    }
    xs_record record;
    const xs_ring_result result = xs_guarded_peek(&fast->reader, room_for(&fast->reader), &record);
    if (result != XS_RING_OK || record.flags != 0) {
        xs_gate_leave(&fast->in);
        return result == XS_RING_WAIT ? XS_FAST_WAIT : XS_FAST_CALL_GO;
    }
    xs_guarded_advance(&fast->reader, &record);
    const bool must_wake = xs_bell_is_wanted(&fast->reader.bell);
    xs_gate_leave(&fast->in);
    if (must_wake) {
        xs_send_wake(link);
    }
    xs_deliver(link, record.tag, record.payload, record.length);
    return XS_FAST_OK;
}

int xs_receive_off_fast_path(xs_link *link)
{
    for (int count = 0; count < XS_MAX_PER_TURN; count++) {
        const xs_fast_result result = receive_one(link);
        if (result != XS_FAST_OK) {
            return result == XS_FAST_WAIT ? count : count + xs_receive_via_go(link);
        }
    }
    return XS_MAX_PER_TURN;
}

void xs_guarded_close(void)
{
    free(copy.bytes);
    copy.bytes = NULL;
    copy.size = 0;
}
