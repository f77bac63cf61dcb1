/* Commands on their way to one rank of a window, in order. Short ones are gathered into
 * batches. Long data stays where it is, and is sent piece by piece as the link has room. */
#ifndef XENSOCK_OSC_OUTBOX_H
#define XENSOCK_OSC_OUTBOX_H

#include "btl/ompi/common/cursor.h"
#include "protocol.h"
#include "xensock/xensock.h"

/* Data that follows the commands added before it. */
typedef struct {
    xs_kind kind; /* of its pieces; with XS_BLANK, data has only a size */
    xs_buffer data;
    size_t element_size; /* no piece splits an element */
    size_t limit;        /* of a piece, besides that of the link */
    bool is_fetch;       /* it is an XS_FETCH: as many bytes come back, which the target holds until it can send */
    /* This is called once the data is no longer needed. */
    void (*done)(void *context, bool was_sent);
    void *context;
} xs_stream;

/* The component's lock guards it. */
typedef struct xs_outbox {
    xs_peer *peer;
    xs_envelope envelope;
    struct xs_member *member;      /* its owner */
    struct xs_batch *first, *last; /* the queue of batches */
    size_t batches;
    uint64_t streams_added, streams_done;
    size_t unanswered; /* bytes that fetching streams have sent, and that have not come back */
    bool is_held;      /* nothing may be sent until a grant or a post arrives */
    bool holds_next;   /* is_held is set when the next message is sent */
    bool is_broken;    /* nothing can be sent any more */
    bool in_flight;    /* libxensock has queued the request, and owns it */
    xs_request request;
} xs_outbox;

/* Adds a command, and returns where its payload is to be written before the next call. */
char *xs_outbox_add(xs_outbox *outbox, xs_command command);
void xs_outbox_add_stream(xs_outbox *outbox, const xs_stream *stream);
/* Sends as much as the link takes now. The rest follows by itself, unless it must wait for an answer. */
void xs_outbox_push(xs_outbox *outbox);
/* Drops all that is waiting, and all that is added later. */
void xs_outbox_break(xs_outbox *outbox);
/* Frees the memory that is kept for reuse. */
void xs_outboxes_trim(void);

static inline bool xs_outbox_is_empty(const xs_outbox *outbox)
{
    return outbox->first == NULL;
}

/* Adds a command that has no payload, and pushes. */
static inline void xs_outbox_send(xs_outbox *outbox, xs_kind kind, xs_flag flags)
{
    xs_outbox_add(outbox, (xs_command){.kind = kind, .flags = flags});
    xs_outbox_push(outbox);
}

#endif
