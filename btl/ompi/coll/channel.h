/* A channel carries the collectives of one communicator between this rank and one peer, over their link.
 *
 * Both ends make the same transfers in the same order, so nothing is matched. A transfer is a run of chunks, each one
 * message. A chunk that its own thread is waiting for goes straight to that thread's sink. Any other is early, and
 * is copied to the channel's queue. Credit bounds that queue: a sender stops once a window of chunks is unconsumed.
 *
 * Every collective consumes all that is sent for it, so only credit can be under way when a communicator is freed.
 * Credit that reaches the next communicator with the same ID lets one more window through at most. */
#ifndef XENSOCK_COLL_CHANNEL_H
#define XENSOCK_COLL_CHANNEL_H

#include "sink.h"

typedef enum { XS_ONLY_CREDIT, XS_CHUNK, XS_LAST_CHUNK } xs_kind;

/* Every message starts with this. */
typedef struct {
    uint64_t context; /* these two are the communicator's ID */
    uint32_t epoch;
    uint16_t credit; /* for the chunks that the sender has consumed since its last message */
    uint8_t kind;
    uint8_t chunk_offset; /* from the start of the message */
} xs_coll_header;

/* Credit is counted in cache lines. */
enum { XS_COST_UNIT = 64, XS_MAX_UNCONSUMED = (512 << 10) / XS_COST_UNIT };

static inline uint32_t xs_cost_of(size_t chunk_size)
{
    return (uint32_t) (chunk_size / XS_COST_UNIT) + 2;
}

typedef struct {
    uint64_t context;
    uint32_t epoch, unused;
    xs_name peer;
} xs_channel_key;

typedef struct xs_channel {
    xs_channel_key key; /* never changes */
    /* The thread that runs the communicator's collective owns these. */
    xs_peer *peer;
    uint64_t spent; /* the cost of all chunks sent */
    uint32_t owed;  /* the cost of those consumed, for which no credit has been sent */
    /* The thread that runs progress writes this. */
    uint64_t credited;
    /* The lock in channel.c guards the queue of early chunks, but the owner tests it for NULL without. */
    struct xs_early_chunk *first, *last;
} xs_channel;

/* What a thread is waiting for. */
typedef struct {
    xs_channel *channel; /* or NULL */
    xs_sink *sink;
} xs_wanted_chunk;

extern __thread xs_wanted_chunk xs_thread_awaits;

void xs_channels_open(void);
void xs_channels_close(void);

/* Returns the channel to a peer, which may already have early chunks. */
xs_channel *xs_channel_claim(xs_comm_id id, xs_peer *peer);
/* It takes NULL too. */
void xs_channel_free(xs_channel *channel);

static inline bool xs_has_early_chunk(const xs_channel *channel)
{
    /* Orders the copying of the chunk before its use. */
    return __atomic_load_n(&channel->first, __ATOMIC_ACQUIRE) != NULL;
}

/* Gives the first early chunk to the sink, and returns false if that is not ready for it. */
bool xs_take_early_chunk(xs_channel *channel, xs_sink *sink);

static inline bool xs_has_credit(xs_channel *channel)
{
    const uint64_t credited = __atomic_load_n(&channel->credited, __ATOMIC_RELAXED);
    if (OPAL_UNLIKELY(credited > channel->spent)) {
        channel->spent = credited; /* the excess was for an earlier communicator */
    }
    return channel->spent - credited < XS_MAX_UNCONSUMED;
}

#endif
