/* Carries out a peer's requests. Its addresses are trusted, as those in Open
 * MPI's own headers are; its lengths must agree with its messages. */
#include "rdma.h"

#include "xensock/print.h"

/* Returns false for a message that no xensock sends. */
static bool serve(xs_endpoint *endpoint, const char *payload, size_t size)
{
    xs_rdma_header header;
    if (size < sizeof header) {
        return false;
    }
    memcpy(&header, payload, sizeof header);
    payload += sizeof header;
    size -= sizeof header;
    void *memory = (void *) (uintptr_t) header.address;
    xs_rdma_header answer = {.kind = XS_ANSWER, .id = header.id};

    switch ((xs_rdma_kind) header.kind) {
    case XS_PUT:
        if (size > header.length) {
            return false;
        }
        memcpy(memory, payload, size);
        if (size == header.length) {
            xs_rdma_send_header(endpoint, &answer);
        }
        return true;
    case XS_GET:
        if (size != 0) {
            return false;
        }
        answer.length = header.length;
        xs_rdma_stream(endpoint, &answer, memory);
        return true;
    case XS_ANSWER:
        return xs_rdma_handle_answer(endpoint, &header, payload, size);
    }
    return false;
}

static void receive(xs_peer *peer, uint8_t tag, const void *payload, size_t size)
{
    xs_endpoint *endpoint = peer->context;
    if (!serve(endpoint, payload, size)) {
        xs_print("xensock: rank %u sent a malformed put or get of %zu bytes; "
                 "do all ranks run the same xensock?\n", endpoint->name.vpid, size);
        xs_fail(endpoint);
        xs_rdma_abandon(endpoint);
    }
}

static void end(xs_peer *peer, xs_status status)
{
    xs_rdma_abandon(peer->context);
}

xs_client xs_rdma_client = {.first_tag = XS_TAG_RDMA, .last_tag = XS_TAG_RDMA, .receive = receive, .end = end};
