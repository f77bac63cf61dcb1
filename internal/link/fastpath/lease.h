/* The C side of a link's lease on its socket: see lease_unsafe.go. C knows data frames that
 * hold a whole message, credit and acknowledgements. It leaves all else to Go, errors too. */
#ifndef XENSOCK_LEASE_H
#define XENSOCK_LEASE_H

#include <endian.h>
#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#include "fastpath.h"

static inline bool xs_lease_enter(uint32_t *state)
{
    uint32_t lent = XS_LEASE_LENT;
    return __atomic_load_n(state, __ATOMIC_RELAXED) == lent &&
           __atomic_compare_exchange_n(state, &lent, XS_LEASE_BUSY, false, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED);
}

static inline void xs_lease_leave(uint32_t *state)
{
    /* Orders our use of the socket and the input before Go's. */
    __atomic_store_n(state, XS_LEASE_LENT, __ATOMIC_RELEASE);
}

/* What a caller of the functions below supplies. Each gets the context. */
typedef struct {
    /* Must pass the count to the connection's Spill. */
    void (*spill)(void *context, uint64_t unsent);
    /* Takes a message, which lasts until it returns. It may send. */
    void (*deliver)(void *context, uint8_t tag, const void *payload, size_t size);
} xs_lease_callbacks;

static inline uint64_t xs_frame_header(uint8_t kind, uint8_t tag, size_t size)
{
    return htobe64((uint64_t) kind << 56 | (uint64_t) tag << 48 | size);
}

static inline bool xs_log_has_room(const struct xs_lease *s, size_t size)
{
    uint64_t acknowledged = __atomic_load_n(&s->acknowledged, __ATOMIC_RELAXED);
    return acknowledged <= s->logged && s->logged - acknowledged + size <= s->log_size;
}

static inline void xs_log_append(struct xs_lease *s, struct iovec part)
{
    if (part.iov_len == 0) {
        return;
    }
    size_t at = (s->logged - s->origin) & (s->log_size - 1);
    size_t first = part.iov_len < s->log_size - at ? part.iov_len : s->log_size - at;
    memcpy((char *) s->log + at, part.iov_base, first);
    memcpy(s->log, (char *) part.iov_base + first, part.iov_len - first);
    s->logged += part.iov_len;
}

typedef struct {
    uint64_t header;
    struct iovec head, body;
    uint64_t cost;   /* in credit; 0 except for a data frame */
    uint64_t ack_at; /* an Ack goes ahead of it if so many bytes have been read since the last */
} xs_lease_frame;

/* Writes one frame. The caller has entered the lease, and this function leaves it. */
static inline xs_fast_result xs_lease_write(struct xs_lease *s, const xs_lease_frame *frame,
                                            const xs_lease_callbacks *callbacks, void *context)
{
    const uint64_t cost = frame->cost;
    const uint64_t read = __atomic_load_n(&s->read, __ATOMIC_RELAXED);
    const bool acks = read - s->told >= frame->ack_at;
    uint64_t words[] = {xs_frame_header(XS_FRAME_ACK, 0, sizeof read), htobe64(read), frame->header};
    struct iovec parts[3] = {{&words[2], sizeof words[2]}, frame->head, frame->body};
    if (acks) {
        parts[0] = (struct iovec){words, sizeof words};
    }
    size_t size = parts[0].iov_len + parts[1].iov_len + parts[2].iov_len;
    if (!xs_log_has_room(s, size)) {
        xs_lease_leave(&s->out);
        return XS_FAST_CALL_GO;
    }
    /* Spent first, as another thread may read the repayment at once. */
    __atomic_fetch_sub(&s->credit, cost, __ATOMIC_RELAXED);
    ssize_t written = sendmsg((int) s->socket, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 3}, MSG_NOSIGNAL);
    if (written < 0) {
        __atomic_fetch_add(&s->credit, cost, __ATOMIC_RELAXED);
        xs_lease_leave(&s->out);
        return errno == EAGAIN ? XS_FAST_WAIT : XS_FAST_CALL_GO;
    }
    if (acks) {
        s->told = read;
    }
    if (cost > 0) {
        __atomic_fetch_add(&s->sent, cost - XS_FRAME_HEADER, __ATOMIC_RELAXED);
    }
    if (__atomic_load_n(&s->acknowledged, __ATOMIC_RELAXED) == s->logged) {
        s->origin = s->logged;
    }
    /* The copy comes second, so that the peer need not wait for it. */
    for (int i = 0; i < 3; i++) {
        xs_log_append(s, parts[i]);
    }
    if ((size_t) written < size) {
        callbacks->spill(context, size - (size_t) written);
    } else {
        xs_lease_leave(&s->out);
    }
    return XS_FAST_OK;
}

/* Sends a whole message, or nothing. */
static inline xs_fast_result xs_lease_send(struct xs_lease *s, uint8_t tag, struct iovec head, struct iovec body,
                                           const xs_lease_callbacks *callbacks, void *context)
{
    size_t size = head.iov_len + body.iov_len;
    if (size > XS_MAX_FRAME_BODY || !xs_lease_enter(&s->out)) {
        return XS_FAST_CALL_GO;
    }
    if (__atomic_load_n(&s->credit, __ATOMIC_RELAXED) < XS_FRAME_HEADER + size) {
        xs_lease_leave(&s->out);
        return XS_FAST_WAIT;
    }
    uint64_t header = xs_frame_header(XS_FRAME_DATA, tag, size);
    const xs_lease_frame frame = {header, head, body, .cost = XS_FRAME_HEADER + size, .ack_at = XS_ACK_WITH_DATA_AT};
    return xs_lease_write(s, &frame, callbacks, context);
}

static inline uint64_t xs_lease_word(const char *at)
{
    uint64_t word;
    memcpy(&word, at, sizeof word);
    return be64toh(word);
}

static inline uint64_t xs_frame_length(const char *frame)
{
    return XS_FRAME_HEADER + (uint32_t) xs_lease_word(frame);
}

/* Handles one whole frame, and reports false if the frame is for Go. */
static inline bool xs_lease_handle(struct xs_lease *s, const char *frame, uint64_t length,
                                   const xs_lease_callbacks *callbacks, void *context, int *count)
{
    uint8_t kind = frame[0], tag = frame[1], flags = frame[2];
    const char *body = frame + XS_FRAME_HEADER;
    uint64_t size = length - XS_FRAME_HEADER;
    if (kind == XS_FRAME_DATA && flags == 0) {
        s->consumed += length;
        __atomic_fetch_add(&s->received, size, __ATOMIC_RELAXED);
        callbacks->deliver(context, tag, body, size);
        ++*count;
        return true;
    }
    if (size != sizeof(uint64_t)) {
        return false;
    }
    uint64_t number = xs_lease_word(body);
    if (kind == XS_FRAME_CREDIT && number <= XS_WINDOW - __atomic_load_n(&s->credit, __ATOMIC_RELAXED)) {
        __atomic_fetch_add(&s->credit, number, __ATOMIC_RELAXED);
        return true;
    }
    if (kind == XS_FRAME_ACK && number >= __atomic_load_n(&s->acknowledged, __ATOMIC_RELAXED)) {
        __atomic_store_n(&s->acknowledged, number, __ATOMIC_RELAXED);
        return true;
    }
    return false;
}

/* Handles the whole frames in the input, and reports false if it stopped at one for Go. */
static inline bool xs_lease_take_frames(struct xs_lease *s, const xs_lease_callbacks *callbacks, void *context, int *count)
{
    char *frame = s->input;
    char *end = frame + s->filled;
    bool handled = true;
    while (handled && end - frame >= (ptrdiff_t) XS_FRAME_HEADER) {
        uint64_t length = xs_frame_length(frame);
        handled = length <= s->room && length <= XS_FRAME_HEADER + XS_MAX_FRAME_BODY;
        if (!handled || length > (uint64_t) (end - frame)) {
            break;
        }
        handled = xs_lease_handle(s, frame, length, callbacks, context, count);
        if (handled) {
            frame += length;
        }
    }
    if (frame != s->input) {
        s->filled = (uint64_t) (end - frame);
        memmove(s->input, frame, s->filled);
    }
    return handled;
}

/* A read stops just after a long frame, and is short before a frame's length is
 * known. So little is ever left to be moved to the front. */
static inline size_t xs_lease_read_size(const struct xs_lease *s)
{
    const uint64_t little = 16 << 10;
    uint64_t length = s->filled >= XS_FRAME_HEADER ? xs_frame_length(s->input) : 0;
    uint64_t end = length >= little ? length + XS_FRAME_HEADER : s->filled + little;
    return (end < s->room ? end : s->room) - s->filled;
}

static inline bool xs_lease_repay(struct xs_lease *s, const xs_lease_callbacks *callbacks, void *context)
{
    uint64_t number = htobe64(s->consumed);
    const xs_lease_frame credit = {xs_frame_header(XS_FRAME_CREDIT, 0, sizeof number), {&number, sizeof number}, .ack_at = 0};
    if (!xs_lease_enter(&s->out) || xs_lease_write(s, &credit, callbacks, context) != XS_FAST_OK) {
        return false;
    }
    s->consumed = 0;
    return true;
}

/* Delivers what has arrived, and adds the number of messages to count. After
 * XS_FAST_CALL_GO, call the connection's Serve. XS_FAST_WAIT means that nothing is lent. */
static inline xs_fast_result xs_lease_receive(struct xs_lease *s, const xs_lease_callbacks *callbacks, void *context, int *count)
{
    if (!xs_lease_enter(&s->in)) {
        return XS_FAST_WAIT;
    }
    bool handled = xs_lease_take_frames(s, callbacks, context, count);
    bool more = true;
    for (int reads = 0; handled && more && reads < 4; reads++) {
        size_t read_size = xs_lease_read_size(s);
        ssize_t n = recv((int) s->socket, (char *) s->input + s->filled, read_size, 0);
        more = n == (ssize_t) read_size;
        if (n > 0) {
            s->filled += (uint64_t) n;
            __atomic_fetch_add(&s->read, (uint64_t) n, __ATOMIC_RELAXED);
            handled = xs_lease_take_frames(s, callbacks, context, count);
        } else {
            handled = n < 0 && errno == EAGAIN;
        }
    }
    handled = handled && (s->consumed < XS_REPAY_AT || xs_lease_repay(s, callbacks, context));
    xs_lease_leave(&s->in);
    return handled ? XS_FAST_OK : XS_FAST_CALL_GO;
}

#endif
