/* Carries out a peer's requests. Its addresses are trusted, as those in Open
 * MPI's own headers are; its lengths must agree with its messages. */
#include "remote.h"

/* Ranks in one guest also work on a window with the processor's own atomics. */
#define APPLY(type)                                                                                                   \
    do {                                                                                                              \
        type *word = (type *) (uintptr_t) request->address, value = operands.value, old = operands.expected;          \
        switch ((xs_atomic) request->atomic) {                                                                        \
        case XS_ADD: old = __atomic_fetch_add(word, value, __ATOMIC_SEQ_CST); break;                                  \
        case XS_AND: old = __atomic_fetch_and(word, value, __ATOMIC_SEQ_CST); break;                                  \
        case XS_OR: old = __atomic_fetch_or(word, value, __ATOMIC_SEQ_CST); break;                                    \
        case XS_XOR: old = __atomic_fetch_xor(word, value, __ATOMIC_SEQ_CST); break;                                  \
        case XS_SWAP: old = __atomic_exchange_n(word, value, __ATOMIC_SEQ_CST); break;                                \
        default: __atomic_compare_exchange_n(word, &old, value, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);           \
        }                                                                                                             \
        if (request->kind == XS_FETCH) {                                                                              \
            memcpy(fetched, &old, sizeof old);                                                                        \
        }                                                                                                             \
    } while (0)

void xs_apply_atomic(const xs_remote_header *request, xs_operands operands, void *fetched)
{
    if (request->length == sizeof(uint32_t)) {
        APPLY(uint32_t);
    } else {
        APPLY(uint64_t);
    }
}

static bool serve_atomic(xs_endpoint *endpoint, const xs_remote_header *request, const void *body, size_t size)
{
    xs_operands operands;
    uint64_t fetched;
    if (size != sizeof operands || request->atomic >= XS_ATOMICS || (request->length != 4 && request->length != 8) ||
        request->address % request->length != 0) {
        return false;
    }
    memcpy(&operands, body, sizeof operands);
    xs_apply_atomic(request, operands, &fetched);
    const xs_remote_header answer = {
        .kind = XS_ANSWER, .ticket = request->ticket, .length = request->kind == XS_FETCH ? request->length : 0};
    xs_remote_send_copy(endpoint, &answer, &fetched, answer.length);
    return true;
}

/* Returns false for a message that no xensock sends. */
static bool serve(xs_endpoint *endpoint, const char *payload, size_t size)
{
    xs_remote_header header;
    if (size < sizeof header) {
        return false;
    }
    memcpy(&header, payload, sizeof header);
    payload += sizeof header;
    size -= sizeof header;
    void *memory = (void *) (uintptr_t) header.address;
    xs_remote_header answer = {.kind = XS_ANSWER, .ticket = header.ticket};

    switch ((xs_remote_kind) header.kind) {
    case XS_PUT:
        if (size > header.length) {
            return false;
        }
        memcpy(memory, payload, size);
        if (size == header.length) {
            xs_remote_send_copy(endpoint, &answer, NULL, 0);
        }
        return true;
    case XS_GET:
        if (size != 0) {
            return false;
        }
        answer.length = header.length;
        xs_remote_stream(endpoint, &answer, memory);
        return true;
    case XS_FETCH:
    case XS_UPDATE:
        return serve_atomic(endpoint, &header, payload, size);
    case XS_ANSWER:
        return xs_remote_answered(endpoint, &header, payload, size);
    }
    return false;
}

static void receive(xs_peer *peer, uint8_t tag, const void *payload, size_t size)
{
    xs_endpoint *endpoint = peer->context;
    if (!serve(endpoint, payload, size)) {
        fprintf(stderr, "xensock: rank %u sent a malformed one-sided message of %zu bytes; "
                "do all ranks run the same xensock?\n", endpoint->name.vpid, size);
        xs_fail(endpoint);
        xs_remote_abandon(endpoint);
    }
}

static void end(xs_peer *peer, xs_status status)
{
    xs_remote_abandon(peer->context);
}

xs_client xs_remote_client = {.first_tag = XS_TAG_REMOTE, .last_tag = XS_TAG_REMOTE, .receive = receive, .end = end};
