/* Runs a transfer over links. It sends a chunk and takes a chunk by turns, so that both ends work at once. */
#include "transfer.h"

#include "opal/runtime/opal_progress.h"

#include "channel.h"
#include "pool.h"

enum {
    /* Short chunks let the receiver start early, and long ones cost less for each byte. Two ranks
     * that exchange data are both busy from the start, and so gain less from short ones. */
    MIN_CHUNK = 4 << 10,
    MAX_CHUNK = 32 << 10,
    CHUNKS_WANTED = 4,
    EXCHANGED_CHUNK_FACTOR = 2,
    CHUNK_OFF_RING = 64 << 10,
    /* A chunk of this size or more starts a cache line of the ring. */
    ALIGNED_CHUNK = 512,
    ALIGNED_OFFSET = XS_SLOT_SIZE - XS_HEADER_SIZE,

    /* For so many turns of a wait, only the peer is polled. */
    QUICK_TURNS = 100,
    /* Other traffic needs Open MPI's progress too. After so many transfers it runs at the next wait, or else at once. */
    PROGRESS_DUE = 32,
    PROGRESS_OVERDUE = 1024
};

typedef struct {
    xs_module *module;
    xs_channel *out, *in; /* each is NULL once its half is complete */
    const xs_buffer *data;
    xs_sink *sink;
    size_t sent;
    xs_cursor *packer; /* these two are for data with gaps */
    char *packed;
    unsigned idle_turns;
    bool may_sleep; /* it has called begin_wait */
} stream;

static __attribute__((noinline)) xs_channel *open_channel(xs_module *module, int rank)
{
    xs_peer *peer = xs_btl->peer_of(&ompi_comm_peer_lookup(module->comm, rank)->super);
    if (peer == NULL) {
        xs_btl->log("a collective fails, as the address record of its rank %d cannot be read; "
                    "do all ranks run the same xensock?", rank);
        return NULL;
    }
    module->topology.routes[rank].channel = xs_channel_claim(module->id, peer);
    return module->topology.routes[rank].channel;
}

static inline xs_channel *channel_to(xs_module *module, int rank)
{
    xs_channel *channel = module->topology.routes[rank].channel;
    return OPAL_LIKELY(channel != NULL) ? channel : open_channel(module, rank);
}

/* Without ULFM, a rank's death ends the job. */
static int failure_of(ompi_communicator_t *comm)
{
#if OPAL_ENABLE_FT_MPI
    if (ompi_comm_is_revoked(comm)) {
        return MPI_ERR_REVOKED;
    }
    if (ompi_comm_coll_revoked(comm)) {
        return MPI_ERR_PROC_FAILED;
    }
#endif
    return OMPI_SUCCESS;
}

static void make_progress(xs_module *module)
{
    module->transfers_since_progress = 0;
    opal_progress();
}

typedef struct {
    xs_request request;
    xs_status status; /* written by the thread that runs progress */
} queued_message;

static void note_done(xs_peer *peer, xs_request *request, xs_status status)
{
    /* Orders the library's use of the request before the end of its life. */
    __atomic_store_n(&((queued_message *) request)->status, status, __ATOMIC_RELEASE);
}

/* The library cannot take a request back, so not even a revocation ends this wait. The peer's next call of MPI does, or its end. */
static __attribute__((noinline)) int send_through_queue(xs_module *module, xs_peer *peer, const xs_message *message)
{
    queued_message queued = {{.message = *message, .done = note_done}, XS_WAIT};
    xs_status status = xs_btl->send(peer, &queued.request);
    xs_btl->begin_wait();
    while (status == XS_WAIT) {
        make_progress(module);
        status = __atomic_load_n(&queued.status, __ATOMIC_ACQUIRE);
    }
    xs_btl->end_wait();
    if (status != XS_FAILED) {
        return OMPI_SUCCESS;
    }
    xs_btl->fail(peer);
    const int error = failure_of(module->comm);
    return error != OMPI_SUCCESS ? error : OMPI_ERR_UNREACH;
}

static inline int send_message(xs_module *module, xs_channel *channel, xs_kind kind, const char *chunk, size_t size)
{
    union {
        xs_coll_header header;
        char bytes[ALIGNED_OFFSET];
    } head;
    uint8_t offset = sizeof head.header;
    if (size >= ALIGNED_CHUNK) {
        offset = sizeof head.bytes;
        memset(head.bytes, 0, sizeof head.bytes);
    }
    head.header = (xs_coll_header){module->id.context, module->id.epoch, (uint16_t) channel->owed, kind, offset};
    channel->owed = 0;
    channel->spent += kind != XS_ONLY_CREDIT ? xs_cost_of(size) : 0;
    const xs_message message = {&head, chunk, offset, size, XS_TAG_COLLECTIVE};
    const bool is_sent = xs_btl->try_send(channel->peer, &message);
    return OPAL_LIKELY(is_sent) ? OMPI_SUCCESS : send_through_queue(module, channel->peer, &message);
}

static inline bool is_credit_due(const xs_channel *channel)
{
    return channel->owed >= XS_MAX_UNCONSUMED / 4;
}

/* Every chunk but the last is a power of two, and so holds whole elements and whole vectors of a kernel. */
static inline size_t chunk_size(const stream *s)
{
    if (!xs_btl->is_on_ring(s->out->peer)) {
        return CHUNK_OFF_RING;
    }
    size_t size = MIN_CHUNK;
    while (size < MAX_CHUNK && size * CHUNKS_WANTED < s->data->size) {
        size *= 2;
    }
    return s->sink != NULL ? MIN(size * EXCHANGED_CHUNK_FACTOR, MAX_CHUNK) : size;
}

static inline int send_chunk(stream *s)
{
    const size_t left = s->data->size - s->sent, most = chunk_size(s);
    const char *chunk = s->data->base + s->sent;
    size_t size = left < most ? left : most;
    if (OPAL_UNLIKELY(s->packer != NULL)) {
        chunk = s->packed;
        size = xs_cursor_read(s->packer, s->packed, size);
    }
    const int error = send_message(s->module, s->out, size == left ? XS_LAST_CHUNK : XS_CHUNK, chunk, size);
    s->sent += size;
    if (s->sink != NULL && s->sink->unsent > 0) {
        s->sink->unsent = left - size;
    }
    if (size == left) {
        s->out = NULL;
    }
    return error;
}

/* Returns whether anything has arrived. */
static inline bool take_chunk(stream *s)
{
    if (OPAL_UNLIKELY(xs_has_early_chunk(s->in))) {
        return xs_take_early_chunk(s->in, s->sink);
    }
    return xs_btl->poll_peer(s->in->peer) > 0;
}

static inline bool may_put_off_progress(const xs_module *module)
{
    return !opal_progress_yield_when_idle && module->transfers_since_progress < PROGRESS_DUE;
}

static inline int wait_a_turn(stream *s)
{
    const bool has_news = s->out != NULL && xs_btl->poll_peer(s->out->peer) > 0;
    s->idle_turns++;
    if (has_news || (s->idle_turns <= QUICK_TURNS && may_put_off_progress(s->module))) {
        return OMPI_SUCCESS;
    }
    if (!s->may_sleep) {
        s->may_sleep = true;
        xs_btl->begin_wait();
    }
    make_progress(s->module);
    return failure_of(s->module->comm);
}

static inline int step(stream *s)
{
    int error = OMPI_SUCCESS;
    bool has_moved = s->out != NULL && xs_has_credit(s->out);
    if (has_moved) {
        error = send_chunk(s);
    }
    if (s->in != NULL && error == OMPI_SUCCESS) {
        has_moved |= s->sink->is_complete || take_chunk(s);
        if (OPAL_UNLIKELY(is_credit_due(s->in))) {
            error = send_message(s->module, s->in, XS_ONLY_CREDIT, NULL, 0);
        }
        if (s->sink->is_complete) {
            s->in = NULL;
        }
    }
    if (has_moved || error != OMPI_SUCCESS) {
        s->idle_turns = 0;
        return error;
    }
    return wait_a_turn(s);
}

static int run(stream *s)
{
    int error = OMPI_SUCCESS;
    xs_wanted_chunk *awaited = &xs_thread_awaits;
    *awaited = (xs_wanted_chunk){s->in, s->sink};
    while ((s->out != NULL || s->in != NULL) && error == OMPI_SUCCESS) {
        error = step(s);
    }
    awaited->channel = NULL;
    if (s->may_sleep) {
        xs_btl->end_wait();
    }
    return error;
}

static int run_with_gaps(stream *s)
{
    xs_cursor packer, unpacker;
    if (s->out != NULL && s->data->type != NULL) {
        s->packer = &packer;
        s->packed = xs_check_alloc(xs_pool_get(MIN(s->data->size, CHUNK_OFF_RING)));
        xs_cursor_open(&packer, s->data, XS_READING);
    }
    if (s->in != NULL && s->sink->data.type != NULL) {
        s->sink->cursor = &unpacker;
        xs_cursor_open(&unpacker, &s->sink->data, XS_WRITING);
    }
    const int error = run(s);
    if (s->packer != NULL) {
        xs_cursor_close(&packer);
        xs_pool_put(s->packed);
    }
    if (s->sink != NULL && s->sink->cursor != NULL) {
        xs_cursor_close(&unpacker);
    }
    return error;
}

static __attribute__((noinline)) int run_in_steps(xs_module *module, xs_channel *out, const xs_buffer *data, xs_channel *in,
                                                  xs_sink *sink, unsigned idle_turns)
{
    stream s = {module, out, in, data, in != NULL ? sink : NULL, .idle_turns = idle_turns};
    if (out != NULL && in != NULL && sink->data.base == data->base && sink->data.size == data->size) {
        sink->unsent = data->size;
    }
    const bool has_gaps = (out != NULL && data->type != NULL) || (in != NULL && sink->data.type != NULL);
    return has_gaps ? run_with_gaps(&s) : run(&s);
}

static inline bool is_one_chunk(const xs_buffer *data)
{
    return data->type == NULL && data->size <= MIN_CHUNK;
}

/* Polls for a short while in the tightest loop, and leaves all else to run_in_steps. */
static inline int receive_one_chunk(xs_module *module, xs_channel *in, xs_sink *sink)
{
    const unsigned most_turns = may_put_off_progress(module) ? QUICK_TURNS : 0;
    xs_wanted_chunk *awaited = &xs_thread_awaits;
    unsigned turns = 0;
    *awaited = (xs_wanted_chunk){in, sink};
    while (!sink->is_complete && turns < most_turns && !xs_has_early_chunk(in)) {
        xs_btl->poll_peer(in->peer);
        turns++;
    }
    awaited->channel = NULL;
    return OPAL_LIKELY(sink->is_complete && !is_credit_due(in)) ? OMPI_SUCCESS : run_in_steps(module, NULL, NULL, in, sink, turns);
}

static inline int run_on_channels(xs_module *module, xs_channel *out, const xs_buffer *data, xs_channel *in, xs_sink *sink)
{
    if (out != NULL && !(is_one_chunk(data) && xs_has_credit(out))) {
        return run_in_steps(module, out, data, in, sink, 0);
    }
    const int error = out != NULL ? send_message(module, out, XS_LAST_CHUNK, data->base, data->size) : OMPI_SUCCESS;
    if (in == NULL || error != OMPI_SUCCESS) {
        return error;
    }
    return is_one_chunk(&sink->data) ? receive_one_chunk(module, in, sink) : run_in_steps(module, NULL, NULL, in, sink, 0);
}

int xs_stream(xs_module *module, int to, const xs_buffer *data, int from, xs_sink *sink)
{
    xs_channel *out = to != XS_NOBODY ? channel_to(module, to) : NULL;
    xs_channel *in = from != XS_NOBODY ? channel_to(module, from) : NULL;
    if (OPAL_UNLIKELY((to != XS_NOBODY && out == NULL) || (from != XS_NOBODY && in == NULL))) {
        return OMPI_ERR_UNREACH;
    }
    const int error = run_on_channels(module, out, data, in, sink);
    module->transfers_since_progress++;
    if (OPAL_UNLIKELY(module->transfers_since_progress >= PROGRESS_OVERDUE)) {
        make_progress(module);
    }
    return error == OMPI_SUCCESS && in != NULL && sink->received > sink->data.size ? MPI_ERR_TRUNCATE : error;
}
