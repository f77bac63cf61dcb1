/* Gathers commands into batches, cuts streams into pieces, and gives libxensock one message at a time. */
#include "window.h"

enum {
    BATCH_BYTES = 4096,
    MIN_ALIGNED = 2048,         /* the shortest piece that is worth aligning */
    MAX_UNANSWERED = 512 << 10, /* bytes of fetching streams */
    MAX_SPARE = 256             /* batches that are kept for reuse */
};

/* A batch of commands, and perhaps the stream that follows them. The batch goes with the stream's first piece. */
typedef struct xs_batch {
    struct xs_batch *next;
    size_t capacity, size; /* of bytes */
    bool is_sealed;        /* it takes no more commands */
    bool has_stream;
    xs_stream stream;      /* the size of its data is what is left */
    xs_cursor cursor;
    char *packed;          /* the current piece, if the data has gaps */
    uint64_t blank_length; /* the current piece, if it is XS_BLANK */
    _Alignas(8) char bytes[];
} batch;

/* The component's lock guards these. */
static batch *spare;
static size_t spare_count;

/* Each has room for a piece's command and padding beyond its capacity. */
static batch *allocate(size_t capacity)
{
    if (capacity <= BATCH_BYTES && spare != NULL) {
        batch *reused = spare;
        spare = reused->next;
        spare_count--;
        return reused;
    }
    capacity = MAX(capacity, BATCH_BYTES);
    batch *made = xs_check_alloc(malloc(sizeof *made + capacity + XS_SLOT_SIZE));
    made->capacity = capacity;
    return made;
}

static void recycle(batch *p)
{
    if (p->capacity > BATCH_BYTES || spare_count == MAX_SPARE) {
        free(p);
        return;
    }
    p->next = spare;
    spare = p;
    spare_count++;
}

void xs_outboxes_trim(void)
{
    while (spare != NULL) {
        batch *unused = allocate(BATCH_BYTES);
        free(unused);
    }
}

static batch *append_batch(xs_outbox *outbox, size_t room)
{
    batch *p = allocate(sizeof(xs_envelope) + room);
    memcpy(p->bytes, &outbox->envelope, sizeof(xs_envelope));
    p->next = NULL;
    p->size = sizeof(xs_envelope);
    p->is_sealed = false;
    p->has_stream = false;
    if (outbox->first == NULL) {
        outbox->first = p;
    } else {
        outbox->last->next = p;
    }
    outbox->last = p;
    outbox->batches++;
    return p;
}

static void remove_first(xs_outbox *outbox, bool was_sent)
{
    batch *p = outbox->first;
    outbox->first = p->next;
    outbox->batches--;
    if (p->has_stream) {
        xs_cursor_close(&p->cursor);
        free(p->packed);
        outbox->streams_done++;
        p->stream.done(p->stream.context, was_sent);
    }
    recycle(p);
}

static batch *batch_with_room(xs_outbox *outbox, size_t room)
{
    batch *last = outbox->last;
    if (xs_outbox_is_empty(outbox) || last->is_sealed) {
        return append_batch(outbox, room);
    }
    if (last->capacity - last->size >= room) {
        return last;
    }
    xs_outbox_push(outbox);
    return append_batch(outbox, room);
}

char *xs_outbox_add(xs_outbox *outbox, xs_command command)
{
    const size_t room = sizeof command + xs_padded(command.size);
    batch *p = batch_with_room(outbox, room);
    char *at = p->bytes + p->size;
    p->size += room;
    /* The padding lies in the last word. */
    memset(at + room - sizeof(uint64_t), 0, sizeof(uint64_t));
    memcpy(at, &command, sizeof command);
    return at + sizeof command;
}

void xs_outbox_add_stream(xs_outbox *outbox, const xs_stream *stream)
{
    batch *p = batch_with_room(outbox, 0);
    p->is_sealed = true;
    p->has_stream = true;
    p->stream = *stream;
    p->packed = NULL;
    xs_cursor_open(&p->cursor, &stream->data, XS_READING);
    outbox->streams_added++;
}

/* Pieces that somebody must copy are short on every path. */
static size_t longest_piece(const xs_outbox *outbox, const batch *p)
{
    const xs_limits *limits = &xs_btl->limits;
    const bool is_copied = p->cursor.converts || p->stream.is_fetch;
    const bool is_short = is_copied || xs_btl->is_on_ring(outbox->peer);
    const size_t message = is_short ? limits->max_send_size : limits->max_send_size_on_tcp;
    /* With whole cache lines, every piece is as well aligned as the first. */
    const size_t piece = MIN((message / XS_SLOT_SIZE - 1) * XS_SLOT_SIZE, p->stream.limit);
    return p->stream.element_size > 1 ? xs_whole_elements(piece, p->stream.element_size) : piece;
}

/* Makes the stream's next piece the body of the message, and returns how much of the data that covers. */
static __attribute__((noinline)) size_t take_piece(const xs_outbox *outbox, batch *p, xs_message *message)
{
    const size_t size = MIN(longest_piece(outbox, p), p->stream.data.size);
    if (p->stream.kind == XS_BLANK) {
        p->blank_length = size;
        message->body = &p->blank_length;
        message->body_size = sizeof p->blank_length;
        return size;
    }
    if (!p->cursor.converts) {
        message->body = xs_cursor_take(&p->cursor, size);
        message->body_size = size;
        return size;
    }
    /* No later piece is longer than the first. */
    if (p->packed == NULL) {
        p->packed = xs_check_alloc(malloc(size));
    }
    message->body = p->packed;
    message->body_size = xs_cursor_read(&p->cursor, p->packed, size);
    return message->body_size;
}

/* Pads the batch so that the body starts a cache line where it arrives. Some processors
 * copy far more slowly between two addresses that are nearly alike. */
static void align_body(batch *p)
{
    const size_t room = -(XS_HEADER_SIZE + p->size + sizeof(xs_command)) % XS_SLOT_SIZE;
    if (room > 0) {
        const xs_command padding = {.kind = XS_PADDING, .size = (uint32_t) (room - sizeof padding)};
        memset(p->bytes + p->size, 0, room);
        memcpy(p->bytes + p->size, &padding, sizeof padding);
        p->size += room;
    }
}

static void prepare_message(xs_outbox *outbox, batch *p)
{
    xs_message *message = &outbox->request.message;
    *message = (xs_message){.head = p->bytes, .head_size = p->size, .tag = XS_TAG_WINDOW};
    p->is_sealed = true;
    if (!p->has_stream) {
        return;
    }
    const size_t covered = take_piece(outbox, p, message);
    if (message->body_size >= MIN_ALIGNED) {
        align_body(p);
    }
    const xs_command command = {.kind = p->stream.kind, .size = (uint32_t) message->body_size};
    memcpy(p->bytes + p->size, &command, sizeof command);
    message->head_size = p->size + sizeof command;
    p->size = sizeof(xs_envelope);
    p->stream.data.size -= covered;
    outbox->unanswered += p->stream.is_fetch ? covered : 0;
}

static void finish_message(xs_outbox *outbox, xs_status status)
{
    const batch *p = outbox->first;
    if (status != XS_DONE) {
        xs_member_fail(outbox->member);
    } else if (!p->has_stream || p->stream.data.size == 0) {
        remove_first(outbox, true);
    }
}

static void resume(xs_peer *peer, xs_request *request, xs_status status)
{
    xs_outbox *outbox = (xs_outbox *) ((char *) request - offsetof(xs_outbox, request));
    xs_osc_lock();
    outbox->in_flight = false;
    xs_watch_reset(outbox->member);
    finish_message(outbox, status);
    xs_outbox_push(outbox);
    xs_osc_unlock();
}

static bool may_send(const xs_outbox *outbox)
{
    const batch *p = outbox->first;
    if (p == NULL || outbox->in_flight || outbox->is_held || outbox->is_broken) {
        return false;
    }
    return !p->has_stream || !p->stream.is_fetch || outbox->unanswered < MAX_UNANSWERED;
}

void xs_outbox_push(xs_outbox *outbox)
{
    while (may_send(outbox)) {
        prepare_message(outbox, outbox->first);
        outbox->is_held = outbox->holds_next;
        outbox->holds_next = false;
        outbox->request.done = resume;
        const xs_status status = xs_btl->send(outbox->peer, &outbox->request);
        outbox->in_flight = status == XS_WAIT;
        if (!outbox->in_flight) {
            finish_message(outbox, status);
        }
    }
    while (outbox->is_broken && !outbox->in_flight && !xs_outbox_is_empty(outbox)) {
        remove_first(outbox, false);
    }
}

void xs_outbox_break(xs_outbox *outbox)
{
    outbox->is_broken = true;
    xs_outbox_push(outbox);
}
