/* What the library's files share. C writes and polls rings and sockets itself, and calls Go
 * for everything else (runtime.h). inline.h says which threads there are, and what the lock guards. */
#ifndef XENSOCK_ENGINE_H
#define XENSOCK_ENGINE_H

#include "xensock.h"

#include "runtime.h"
#include "wait.h"

/* The most messages taken from one peer, or sent to it, before it is the next one's turn. */
enum { XS_MAX_PER_TURN = 32 };

/* Open MPI reads as much as its longest header from the start of every message, so a copy has this much after it. */
enum { XS_SLACK = 128 };

static inline void xs_mark_active(xs_link *link)
{
    const xs_lock_token token = xs_lock();
    xs_mark_active_locked(link);
    xs_unlock(token);
}

/* area.c */
/* Calls the clients' check_areas if Go has found an area unfit. The caller runs progress. */
void xs_remind_of_areas(void);

/* Enters the sending ring's gate, unless a goroutine may be writing the messages that Go holds. The caller holds the lock. */
static inline bool xs_enter_writer(xs_link *link)
{
    return !link->via_go && xs_gate_enter(&link->fast->out);
}

/* clients.c */
void xs_clients_open(void);
/* Detaches all clients, and drops whatever arrives from then on. */
void xs_clients_close(void);
/* Shows a message to its client's preview, if there is one. */
void xs_preview(xs_link *link, uint8_t tag, const void *payload, size_t size);
void xs_notify_begin(xs_link *link);
/* Only the first call for a link does anything. */
void xs_notify_end(xs_link *link, xs_status status);

/* core.c */
bool xs_core_is_shared(const xs_core *core, uint64_t now);
/* Takes the time of each poll, and says whether the thread has lost its core during it. */
bool xs_core_is_gap(xs_core *core, uint64_t poll_time);
void xs_core_note_gap(xs_core *core, uint64_t now, uint64_t gap, bool has_news);
/* A message has come while the thread had its core. */
void xs_core_note_success(xs_core *core, uint64_t now);
/* A wait on a shared core has spun in vain. */
void xs_core_note_sleep(xs_core *core);
/* Offers a shared core to the other threads of this kernel, if that has been paying. It returns whether to go on. */
bool xs_core_yield(xs_core *core, uint64_t now);
/* How long a wait spins on a shared core. */
uint64_t xs_core_spin_time(const xs_core *core);

/* Moves an estimate, which starts as 0, towards the samples' median. A mean would follow those that were preempted. */
static inline uint64_t xs_track_median(uint64_t estimate, uint64_t sample)
{
    return sample > estimate ? estimate + estimate / 4 + 16 : estimate - estimate / 4;
}

/* deferred.c */
/* A callback to a client. */
typedef struct xs_event {
    struct xs_event *next;
    enum { XS_EVENT_MESSAGE, XS_EVENT_DONE, XS_EVENT_BEGIN, XS_EVENT_END } kind;
    xs_link *link;
    const xs_client *client; /* for a beginning or an end */
    xs_request *request;     /* for XS_EVENT_DONE */
    xs_status status;        /* for XS_EVENT_DONE or an end */
    uint8_t tag;             /* this and the rest are for a message */
    size_t size;
    char payload[];
} xs_event;

/* The callbacks that the helper has deferred. The thread that runs progress owns the queue. */
extern struct xs_deferred {
    xs_event *first, *last;
    size_t bytes;
} xs_deferred;
void xs_call_back(const xs_event *event);
/* Queues a copy of the event, and of a message's payload. */
void xs_defer(const xs_event *event, const void *payload);
/* Makes the deferred callbacks, and returns their number. */
int xs_run_deferred(void);

static inline bool xs_must_defer(uint8_t tag)
{
    return xs_engine.helping && !xs_engine.uses_helper[tag];
}

/* guarded.c */
/* Receives from a guarded ring, or else through Go. Returns the number of messages. */
int xs_receive_off_fast_path(xs_link *link);
void xs_guarded_close(void);

/* helper.c */
void xs_deliver_as_helper(xs_link *link, uint8_t tag, const void *payload, size_t size);
/* Has the helper look at the queues from time to time, until they are empty. The caller must not hold the lock. */
void xs_helper_watch_queues(void);
/* Between these two, the caller sleeps in progress. What wakes it then need not wake a paused helper too. */
void xs_helper_disarm(void);
void xs_helper_rearm(void);
void xs_helper_close(void);

/* links.c */
/* Links by a small number. An entry that was never set is NULL. */
typedef struct {
    xs_link **links;
    size_t capacity;
} xs_link_table;
xs_link *xs_table_get(const xs_link_table *table, size_t index);
void xs_table_set(xs_link_table *table, size_t index, xs_link *link);
/* Starts polling the links that Go has connected since the last call, and tells the clients of them and of unfit areas. */
void xs_accept_new_links(void);
void xs_links_close(void);
/* Has Go pass the letters in the mailbox to their links, which may be new. */
void xs_collect_mail(void);

/* Only the thread that runs progress calls this. */
static inline bool xs_has_mail(void)
{
    struct xs_doorbell *doorbell = &xs_engine.signals->doorbell;
    if (!xs_gate_enter(&doorbell->gate)) {
        return false;
    }
    const bool rings = __atomic_load_n((const uint64_t *) doorbell->word, __ATOMIC_RELAXED) != 0;
    xs_gate_leave(&doorbell->gate);
    return rings;
}

/* overdue.c */
/* Progress calls this for each poll that finds nothing, while the link awaits bytes. */
void xs_urge_if_overdue(xs_link *link);

static inline bool xs_awaits_bytes(const xs_link *link)
{
    return __atomic_load_n(&link->awaited.expected, __ATOMIC_RELAXED) != link->awaited.arrived && !link->ended;
}

/* send.c */
/* Sends from the queue, and returns the number of messages. */
int xs_send_queued(xs_link *link);

/* sleep.c */
/* Sleeps for under a second at most, unless xs_waits.stirs has left the value given. It returns the number of messages. */
int xs_sleep(uint64_t nanoseconds, uint32_t stirs);
/* The nanoseconds that xs_send_wake takes. */
uint64_t xs_usual_wake_time(void);
void xs_sleep_close(void);

/* socket.c */
/* Only the thread that runs progress calls these. An int result is the number of messages. */
void xs_socket_register(xs_link *link);
int xs_socket_receive(xs_link *link);
int xs_sockets_poll(void);
/* Returns a descriptor that is readable while any socket is. Go leaves the sockets to a sleeper for a while. */
int xs_sockets_take_over(void);
/* Polls them if Go may still be leaving them to a thread that has slept. */
int xs_sockets_poll_after_sleep(void);
void xs_socket_forget(const xs_link *link);
void xs_sockets_close(void);

static inline bool xs_socket_is_lent(const xs_link *link)
{
    return __atomic_load_n(&link->fast->lease.in, __ATOMIC_RELAXED) == XS_LEASE_LENT;
}

/* progress.c */
void xs_start_polling(xs_link *link);
/* Takes a link off every list. The caller runs progress, and holds the lock. */
void xs_unlist(const xs_link *link);
void xs_stop_polling(void);
void xs_finish_sends(void);
/* Between these two, a thread counts as the one that runs progress. The first fails if one does already. */
bool xs_claim_progress(void);
void xs_release_progress(void);
/* Returns the first of the links that have begun. The others follow through next_polled. */
xs_link *xs_polled_links(void);
size_t xs_polled_count(void);
/* These claim and release progress for a caller's thread. The second takes the number of messages that have moved. */
bool xs_enter_progress(xs_lock_token *token);
void xs_leave_progress(xs_lock_token token, int count);
/* Visits every link, idle or not, and returns the number of messages. The caller runs progress. */
int xs_poll_everything(void);
/* Whether some ring has a message, or has made room for a queued one. */
bool xs_has_news(void);

/* receive.c */
/* Receives what C cannot: anything but a whole message in an undamaged ring. */
int xs_receive_via_go(xs_link *link);

static inline void xs_deliver(xs_link *link, uint8_t tag, const void *payload, size_t size)
{
    if (XS_UNLIKELY(xs_engine.helping)) {
        xs_deliver_as_helper(link, tag, payload, size);
    } else {
        xs_engine.receivers[tag](&link->peer, tag, payload, size);
    }
}

/* Delivers the record that xs_fast_peek has found, and moves past it. */
static inline void xs_consume(xs_link *link, const xs_record *record)
{
    xs_prefetch_record(record);
    xs_expect_next(&link->cache, record);
    xs_deliver(link, record->tag, record->payload, record->length);
    const bool must_wake = xs_fast_advance(link->fast, record);
    if (XS_UNLIKELY(must_wake)) {
        xs_send_wake(link);
    }
}

/* Returns the number of messages. */
static inline int xs_receive(xs_link *link)
{
    xs_watch_expected(&link->cache, &link->fast->reader);
    for (int count = 0; count < XS_MAX_PER_TURN; count++) {
        xs_record record;
        xs_fast_result result = xs_fast_peek(link->fast, &record);
        if (result != XS_FAST_OK) {
            return result == XS_FAST_WAIT ? count : count + xs_receive_off_fast_path(link);
        }
        xs_consume(link, &record);
    }
    return XS_MAX_PER_TURN;
}

#endif
