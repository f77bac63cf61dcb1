/* The fast path of sending, and the state that it needs. It is compiled into the client, since a
 * call would add a twentieth to a short message's time. Only xensock.h includes this, and
 * nothing here is for clients unless that declares it.
 *
 * Two kinds of thread run this library: the program's own (the caller), and the helper. One of
 * them at a time runs progress. The lock guards sending, the table of links and the list of
 * newly active ones. No callback is made with it held, so a client's own lock comes before it.
 *
 * The locks are biased towards a program with one calling thread, which passes a gate in place
 * of every mutex. The helper closes the gate before it works, and until it opens it again,
 * both use the mutexes. */
#include "../internal/link/fastpath/fastpath.h"
#include "cache.h"
#include "valgrind.h"

#define XS_LIKELY(condition) __builtin_expect(!!(condition), 1)
#define XS_UNLIKELY(condition) __builtin_expect(!!(condition), 0)

/* What a link awaits from its peer: see overdue.c. */
typedef struct {
    uint64_t expected; /* bytes; any thread may add to it, atomically */
    /* The thread that runs progress owns the rest. */
    uint64_t arrived;
    uint64_t input;                 /* a count that has not changed during the silence */
    uint64_t silent_since, urge_at; /* in nanoseconds */
} xs_awaited;

/* A link is a peer with the library's state for it. progress.c explains active and idle links. */
typedef struct xs_link {
    xs_peer peer;
    struct xs_fast_path *fast; /* never changes */
    /* The lock guards these. Progress also reads them, and sets had_traffic, without it. */
    xs_request *first, *last; /* the sends that wait for room */
    bool via_go;              /* Go holds earlier messages, so later ones must go through it too */
    bool active, had_traffic;
    /* The thread that runs progress owns these, except that the lock guards next_active of a newly active link. */
    bool begun, ended;
    struct xs_link *next_active, *next_polled;
    xs_cache_state cache;   /* cache.h says who may use it */
    ptrdiff_t defer_budget; /* helper.c explains it */
    xs_awaited awaited;
    uintptr_t handle;       /* Go's name for the link, which never changes */
    size_t number;          /* nor does its place in the table of links */
} xs_link;

typedef void xs_receiver(xs_peer *peer, uint8_t tag, const void *payload, size_t size);

struct xs_caller_gate {
    const bool *threaded;    /* if this is true, everyone uses the mutexes */
    bool closed;             /* written by the helper */
    bool caller_inside;      /* written by the caller */
    bool helper_was_blocked; /* set by the helper when it cannot get in, and cleared by the caller */
};

extern struct xs_engine {
    xs_link *newly_active;      /* links that progress has yet to put on its list; the lock guards it */
    struct xs_signals *signals; /* flags that Go shares with C */
    xs_caller_gate gate;
    bool caller_polled; /* set by xs_progress, and cleared by the helper */
    bool helping;       /* set by the helper while it runs progress */
    bool under_valgrind;
    pthread_mutex_t lock;
    size_t queued; /* the requests in all links' queues; the lock guards it, but the helper reads it without */
    /* These change only while no other thread is in the library. */
    xs_client *clients;
    xs_receiver *receivers[UINT8_MAX + 1]; /* by tag; none is NULL while the library is open */
    bool uses_helper[UINT8_MAX + 1];       /* by tag */
} xs_engine;

static inline xs_link *xs_link_of(const xs_peer *peer)
{
    return (xs_link *) peer;
}

static inline xs_caller_gate *xs_library_gate(void)
{
    return &xs_engine.gate;
}

/* Returns XS_HOLDS_MUTEX, and holds nothing yet, if the mutex must be taken. */
static inline xs_lock_token xs_pass_gate(xs_caller_gate *gate)
{
    if (XS_UNLIKELY(*gate->threaded || __atomic_load_n(&gate->closed, __ATOMIC_RELAXED))) {
        return XS_HOLDS_MUTEX;
    }
    const bool was_inside = __atomic_load_n(&gate->caller_inside, __ATOMIC_RELAXED);
    __atomic_store_n(&gate->caller_inside, true, __ATOMIC_RELAXED);
    /* Orders the mark before the second look; the helper's membarrier does the CPU's part. */
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    if (XS_UNLIKELY(__atomic_load_n(&gate->closed, __ATOMIC_ACQUIRE))) {
        __atomic_store_n(&gate->caller_inside, was_inside, __ATOMIC_RELEASE);
        return XS_HOLDS_MUTEX;
    }
    return was_inside ? XS_HOLDS_GATE_AGAIN : XS_HOLDS_GATE;
}

static inline void xs_leave_gate(xs_caller_gate *gate, xs_lock_token token)
{
    if (token == XS_HOLDS_GATE) {
        /* Orders the caller's use of the library before the helper's. */
        __atomic_store_n(&gate->caller_inside, false, __ATOMIC_RELEASE);
    }
}

static inline xs_lock_token xs_enter(xs_caller_gate *gate, pthread_mutex_t *mutex)
{
    const xs_lock_token token = xs_pass_gate(gate);
    if (XS_UNLIKELY(token == XS_HOLDS_MUTEX)) {
        pthread_mutex_lock(mutex);
    }
    return token;
}

static inline void xs_leave(xs_caller_gate *gate, pthread_mutex_t *mutex, xs_lock_token token)
{
    if (XS_UNLIKELY(token == XS_HOLDS_MUTEX)) {
        pthread_mutex_unlock(mutex);
    }
    xs_leave_gate(gate, token);
}

static inline bool xs_is_progress_due(xs_caller_gate *gate)
{
    const bool is_due = __atomic_load_n(&gate->helper_was_blocked, __ATOMIC_RELAXED);
    if (XS_UNLIKELY(is_due)) {
        __atomic_store_n(&gate->helper_was_blocked, false, __ATOMIC_RELAXED);
    }
    return is_due;
}

static inline xs_lock_token xs_lock(void)
{
    return xs_enter(&xs_engine.gate, &xs_engine.lock);
}

static inline void xs_unlock(xs_lock_token token)
{
    xs_leave(&xs_engine.gate, &xs_engine.lock, token);
}

/* Has progress poll a link in every call. The caller holds the lock. */
static inline void xs_mark_active_locked(xs_link *link)
{
    __atomic_store_n(&link->had_traffic, true, __ATOMIC_RELAXED);
    if (XS_UNLIKELY(!link->active)) {
        __atomic_store_n(&link->active, true, __ATOMIC_RELAXED);
        link->next_active = xs_engine.newly_active;
        __atomic_store_n(&xs_engine.newly_active, link, __ATOMIC_RELAXED);
    }
}

/* guarded.c: sends on a guarded ring, or else on the socket. */
xs_fast_result xs_send_off_fast_path(xs_link *link, const xs_message *message);

/* sleep.c: wakes a peer that has asked for it. */
void xs_send_wake(xs_link *link) __attribute__((cold));

/* socket.c */
xs_fast_result xs_socket_send(xs_link *link, const xs_message *message);

static inline size_t xs_size_of(const xs_message *message)
{
    return message->head_size + message->body_size;
}

/* A usual head is copied as two words, which may overlap. A call of memcpy would cost more. */
static inline void xs_copy_head(xs_link *link, char *to, const xs_message *message)
{
    const char *from = message->head;
    size_t size = message->head_size;
    if (XS_LIKELY(size >= 8 && size <= 16)) {
        memcpy(to, from, 8);
        memcpy(to + size - 8, from + size - 8, 8);
    } else if (size > 0) {
        xs_copy(&link->cache, &link->fast->writer, to, from, size);
    }
}

static inline void xs_commit(xs_link *link, void *room, const xs_message *message)
{
    /* A message may have padding that was never set, and on its next lap the writer looks at what lies here. */
    if (XS_UNLIKELY(xs_engine.under_valgrind)) {
        xs_mark_defined(room, xs_size_of(message));
    }
    xs_predict_next(&link->cache, &link->fast->writer, xs_size_of(message));
    const bool must_wake = xs_fast_commit(link->fast, message->tag, xs_size_of(message));
    if (XS_UNLIKELY(must_wake)) {
        xs_send_wake(link);
    }
}

static inline xs_fast_result xs_write_to_ring(xs_link *link, const xs_message *message)
{
    void *room = NULL;
    xs_fast_result result = xs_fast_reserve(link->fast, xs_size_of(message), &room);
    if (XS_UNLIKELY(result != XS_FAST_OK)) {
        return result;
    }
    if (message->body_size > 0) {
        char *body = (char *) room + message->head_size;
        xs_copy(&link->cache, &link->fast->writer, body, message->body, message->body_size);
    }
    /* The head comes last, since the reader polls its line, and would take that back during a long copy. */
    xs_copy_head(link, room, message);
    xs_commit(link, room, message);
    return XS_FAST_OK;
}

/* Sends a whole message without Go, or nothing. */
static inline xs_fast_result xs_write_directly(xs_link *link, const xs_message *message)
{
    xs_fast_result result = xs_write_to_ring(link, message);
    if (XS_UNLIKELY(result == XS_FAST_CALL_GO)) {
        /* With a copy, the caller's message can stay in registers. */
        const xs_message copy = *message;
        result = xs_send_off_fast_path(link, &copy);
    }
    return result;
}

/* Whether no earlier message is waiting. The caller holds the lock. */
static inline bool xs_may_send_now(const xs_link *link)
{
    return link->first == NULL && !link->via_go;
}

static inline bool xs_try_send(xs_peer *peer, const xs_message *message)
{
    xs_link *link = xs_link_of(peer);
    const xs_lock_token token = xs_lock();
    bool sent = XS_LIKELY(xs_may_send_now(link)) && xs_write_directly(link, message) == XS_FAST_OK;
    xs_mark_active_locked(link);
    xs_unlock(token);
    return sent;
}
