/* The table of channels, and the arrival of their messages. */
#include "channel.h"

#include "opal/class/opal_hash_table.h"

#include "pool.h"

typedef struct xs_early_chunk {
    struct xs_early_chunk *next;
    size_t size;
    bool is_last;
    char *bytes; /* from the pool, as this is */
} early_chunk;

__thread xs_wanted_chunk xs_thread_awaits;

/* The lock guards these, and each channel's queue. The pool's lock may be taken under it. */
static opal_mutex_t lock = OPAL_MUTEX_STATIC_INIT;
static opal_hash_table_t table; /* by key */
static bool is_open;

/* The caller holds the lock. */
static xs_channel *find(const xs_channel_key *key)
{
    void *found = NULL;
    opal_hash_table_get_value_ptr(&table, key, sizeof *key, &found);
    return found;
}

/* The caller holds the lock. */
static xs_channel *find_or_add(const xs_channel_key *key)
{
    xs_channel *channel = find(key);
    if (channel == NULL) {
        channel = xs_check_alloc(calloc(1, sizeof *channel));
        channel->key = *key;
        const int error = opal_hash_table_set_value_ptr(&table, key, sizeof *key, channel);
        xs_abort_unless_allocated(error == OPAL_SUCCESS);
    }
    return channel;
}

xs_channel *xs_channel_claim(xs_comm_id id, xs_peer *peer)
{
    OPAL_THREAD_LOCK(&lock);
    xs_channel *channel = find_or_add(&(xs_channel_key){.context = id.context, .epoch = id.epoch, .peer = peer->name});
    OPAL_THREAD_UNLOCK(&lock);
    channel->peer = peer;
    return channel;
}

static void free_first_chunk(xs_channel *channel)
{
    OPAL_THREAD_LOCK(&lock);
    early_chunk *chunk = channel->first;
    __atomic_store_n(&channel->first, chunk->next, __ATOMIC_RELAXED);
    OPAL_THREAD_UNLOCK(&lock);
    xs_pool_put(chunk->bytes);
    xs_pool_put(chunk);
}

void xs_channel_free(xs_channel *channel)
{
    if (channel == NULL || !is_open) {
        return;
    }
    OPAL_THREAD_LOCK(&lock);
    opal_hash_table_remove_value_ptr(&table, &channel->key, sizeof channel->key);
    OPAL_THREAD_UNLOCK(&lock);
    while (channel->first != NULL) {
        free_first_chunk(channel);
    }
    free(channel);
}

bool xs_take_early_chunk(xs_channel *channel, xs_sink *sink)
{
    const early_chunk *chunk = channel->first;
    if (!xs_sink_is_ready(sink, chunk->size)) {
        return false;
    }
    xs_sink_take(sink, chunk->bytes, chunk->size, chunk->is_last);
    channel->owed += xs_cost_of(chunk->size);
    free_first_chunk(channel);
    return true;
}

static void add_credit(xs_channel *channel, const xs_coll_header *header)
{
    __atomic_store_n(&channel->credited, channel->credited + header->credit, __ATOMIC_RELAXED);
}

/* The caller holds the lock. */
static void enqueue(xs_channel *channel, const char *bytes, size_t size, bool is_last)
{
    early_chunk *chunk = xs_check_alloc(xs_pool_get(sizeof *chunk));
    *chunk = (early_chunk){.size = size, .is_last = is_last, .bytes = xs_check_alloc(xs_pool_get(size))};
    memcpy(chunk->bytes, bytes, size);
    if (channel->first == NULL) {
        /* Orders the copying of the chunk before its use. */
        __atomic_store_n(&channel->first, chunk, __ATOMIC_RELEASE);
    } else {
        channel->last->next = chunk;
    }
    channel->last = chunk;
}

static __attribute__((noinline)) void keep(const xs_peer *peer, xs_coll_header header, const char *chunk, size_t size)
{
    const xs_channel_key key = {.context = header.context, .epoch = header.epoch, .peer = peer->name};
    if (!is_open) {
        return;
    }
    OPAL_THREAD_LOCK(&lock);
    xs_channel *channel = header.kind == XS_ONLY_CREDIT ? find(&key) : find_or_add(&key);
    if (channel != NULL) {
        add_credit(channel, &header);
    }
    if (header.kind != XS_ONLY_CREDIT) {
        enqueue(channel, chunk, size, header.kind == XS_LAST_CHUNK);
    }
    OPAL_THREAD_UNLOCK(&lock);
}

static __attribute__((cold, noinline)) void reject(xs_peer *peer)
{
    xs_btl->log("rank %u sent a damaged message for a collective; do all ranks run the same xensock?", peer->name.rank);
    xs_btl->fail(peer);
}

static bool is_for(const xs_channel *channel, const xs_peer *peer, const xs_coll_header *header)
{
    return channel != NULL && channel->peer == peer && channel->key.context == header->context &&
           channel->key.epoch == header->epoch;
}

static void receive(xs_peer *peer, uint8_t tag, const void *payload, size_t size)
{
    xs_coll_header header = {0};
    if (OPAL_LIKELY(size >= sizeof header)) {
        memcpy(&header, payload, sizeof header);
        /* Keeps the compiler from reading the ring again in place of the copy. */
        __atomic_signal_fence(__ATOMIC_SEQ_CST);
    }
    if (OPAL_UNLIKELY(header.chunk_offset < sizeof header || header.chunk_offset > size || header.kind > XS_LAST_CHUNK)) {
        reject(peer);
        return;
    }
    const char *chunk = (const char *) payload + header.chunk_offset;
    const size_t chunk_size = size - header.chunk_offset;
    const xs_wanted_chunk awaited = xs_thread_awaits;
    const bool is_awaited = header.kind != XS_ONLY_CREDIT && is_for(awaited.channel, peer, &header) &&
                            !xs_has_early_chunk(awaited.channel) && xs_sink_is_ready(awaited.sink, chunk_size);
    if (OPAL_UNLIKELY(!is_awaited)) {
        keep(peer, header, chunk, chunk_size);
        return;
    }
    add_credit(awaited.channel, &header);
    awaited.channel->owed += xs_cost_of(chunk_size);
    xs_sink_take(awaited.sink, chunk, chunk_size, header.kind == XS_LAST_CHUNK);
}

void xs_channels_open(void)
{
    static xs_client client = {.first_tag = XS_TAG_COLLECTIVE, .last_tag = XS_TAG_COLLECTIVE, .receive = receive};
    OBJ_CONSTRUCT(&table, opal_hash_table_t);
    opal_hash_table_init(&table, 64);
    is_open = true;
    xs_btl->attach(&client);
}

/* What is left belongs to communicators that have failed, or that the program has not freed. */
void xs_channels_close(void)
{
    void *key, *channel, *node;
    size_t key_size;
    while (opal_hash_table_get_first_key_ptr(&table, &key, &key_size, &channel, &node) == OPAL_SUCCESS) {
        xs_channel_free(channel);
    }
    is_open = false;
    OBJ_DESTRUCT(&table);
}
