/* libxensock carries tagged messages between the processes of a job: through a ring
 * in shared pages where two of them can share memory, and through TCP elsewhere.
 * Messages to one peer arrive once and in order, whichever way they go.
 *
 * This is its whole interface. A process
 *
 *   1. attaches its clients with xs_attach, and calls xs_open;
 *   2. passes its record to the other processes, by means of its own;
 *   3. gives their records to xs_add_peer;
 *   4. sends, and calls xs_progress to receive and to finish queued sends;
 *   5. calls xs_close.
 *
 * Link with libxensock.a, and keep libxensock-go.so in the directory of the file that
 * you have linked. That holds the Go runtime, which connects peers and moves them
 * between paths. xs_open loads it. Until then the library has no thread, descriptor or
 * mapping. It never installs a signal handler, and its threads never call a client that
 * has not asked for the helper.
 *
 * Any thread may call anything between xs_open and xs_close, if *threaded is set.
 * Callbacks come from xs_progress, one at a time and with no lock held, and may send.
 * A forked child loses the library's descriptors and pages, and must not call it.
 *
 * A peer is trusted with what its messages say, but not with the rings and frames that
 * carry them: damage there ends that peer's link and nothing else. */
#ifndef XENSOCK_H
#define XENSOCK_H

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A sentence for a person, with the cause and the cure. */
typedef struct {
    char text[1024];
} xs_reason;

/* Fills in a reason. It returns false, so that a check can end with it. */
bool xs_set_reason(xs_reason *why, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* ---- Parameters. These work before xs_open, and do not start Go. ---- */

typedef struct {
    const char *name;    /* without a prefix, as in docs/mpi/parameters.md */
    const char *initial; /* the default */
    const char *help;    /* NULL for a former name, which xs_open refuses */
} xs_parameter;

/* The last has a NULL name. */
extern const xs_parameter xs_parameters[];

/* Returns the parameter that is spelt most like name, or NULL if name is a real one. */
const char *xs_nearest_parameter(const char *name);

/* Returns false for NULL, and for each way to say no. xs_open refuses a value that is neither yes nor no. */
bool xs_is_on(const char *value);

/* ---- Opening and closing ---- */

typedef struct {
    uint32_t job, rank;
} xs_name;

/* A parameter's value. The names btl_tcp_if_include, btl_tcp_if_exclude, btl_tcp_port_min_v4
 * and btl_tcp_port_range_v4 give the defaults of the network parameters. */
typedef struct {
    const char *name, *value;
} xs_setting;

typedef struct {
    xs_name self;
    uint32_t ranks;       /* of the job, among which region_share is divided */
    uint32_t local_ranks; /* those of them on this machine */
    /* The user has not asked for xensock. It then opens only if what it takes from the
     * process's limits is too little to be missed, and never under Valgrind. */
    bool optional;
    const bool *threaded; /* whether several threads may call; NULL for never */
    const xs_setting *settings;
    size_t setting_count;
    /* The record stays good for the next xs_open, in case a peer is then given the old one.
     * For that, xs_close keeps a descriptor for each address, at which calls are refused. */
    bool keeps_record;
} xs_config;

/* What the parameters ask of a client. The library itself takes any message up to 16 MiB. */
typedef struct {
    size_t eager_limit, rndv_eager_limit, rndv_eager_limit_on_tcp, max_send_size, max_send_size_on_tcp;
    size_t put_limit, get_limit, rdma_pipeline_send_length, rdma_pipeline_frag_size, min_rdma_pipeline_size;
    bool put, get; /* whether long messages may go that way */
    bool sleeps;   /* whether a blocked thread may */
    uint32_t near_exclusivity, awaited_exclusivity, far_exclusivity;
} xs_limits;

/* Processes with the same host are near each other, unless it is all zeros. A few others may be near too. */
typedef struct {
    uint8_t bytes[16];
} xs_host;

typedef struct {
    xs_limits limits;
    /* What peers need to reach this process. It holds a secret, and lasts until xs_close. */
    const void *record;
    size_t record_size;
    xs_host host;
} xs_self;

typedef enum {
    XS_OPENED,
    XS_UNAVAILABLE, /* the process can go on without the library */
    XS_BAD_SETTING
} xs_open_result;

/* Whether libxensock-go.so is where it belongs. This does not load it. */
bool xs_is_installed(xs_reason *why);

/* Listens for peers. It fills in self if it succeeds, and otherwise why. */
xs_open_result xs_open(const xs_config *config, xs_self *self, xs_reason *why);

/* Finishes queued sends, and waits for each peer's answer, its death or peer_timeout. What
 * arrives meanwhile is dropped. Peers and clients are then gone, and xs_open may be called again. */
void xs_close(void);

/* ---- Peers ---- */

/* The library makes one for each process, and frees it in xs_remove_peer or xs_close. */
typedef struct {
    xs_name name;
    bool near;     /* the two records promise shared memory; the peer thinks so too */
    bool awaited;  /* the two may get shared memory later, as after a drain; the peer thinks so too */
    void *context; /* starts as NULL, and is for the client that has opened the library */
} xs_peer;

/* Returns the peer of a record, which is connected when either end first sends. If the record
 * is unusable, it returns NULL and fills in why, where the peer is called what description says. */
xs_peer *xs_add_peer(const void *record, size_t size, const char *description, xs_reason *why);

/* Frees all that the library has for a peer, and prints its line of the report. If either end uses the other
 * after that, it is a new peer. No other thread may be using the peer, or adding it.
 *
 * It returns false and does nothing if the link has begun, unless its end and the outcome of every send have
 * been told. It also does so while xs_progress is under way, and in the moments before a link is wholly closed. */
bool xs_remove_peer(xs_peer *peer);

/* Whether messages to the peer now go through a ring. */
bool xs_is_on_ring(const xs_peer *peer);

/* Whether the link has begun and ended. This needs no progress, so a callback can use it to end a wait. */
bool xs_is_gone(const xs_peer *peer);

/* Says why peers may not be near. It returns true if that is a fault in one of this process's back ends. */
bool xs_why_far(xs_reason *why);

typedef enum {
    XS_PEER_LOST,    /* it has died, or broken the protocol */
    XS_GUEST_SILENT, /* its whole guest has stopped answering */
    XS_NOT_SHARED    /* require_shm is set, and the two share no pages */
} xs_failure;

/* Prints why a link has failed, unless that has been done. For a peer of the same job the
 * library does so by itself. It does not for another job's, which may simply have finished. */
xs_failure xs_tell_failure(const xs_peer *peer);

/* ---- Sending ---- */

typedef enum {
    XS_DONE,
    XS_WAIT,
    XS_CLOSED, /* the peer has called xs_close */
    XS_FAILED  /* see xs_tell_failure */
} xs_status;

/* A message is its head and then its body. Either may be empty. */
typedef struct {
    const void *head, *body;
    size_t head_size, body_size;
    uint8_t tag;
} xs_message;

typedef struct xs_request {
    xs_message message;
    /* If xs_send has returned XS_WAIT, this is called later with one of the other statuses. */
    void (*done)(xs_peer *peer, struct xs_request *request, xs_status status);
    /* The rest is the library's, under its lock. */
    struct xs_request *next;
    size_t sent; /* the bytes that Go has sent of a message that it splits */
    bool kept;   /* Go holds a copy, and only the outcome is awaited */
    bool (*refill)(xs_peer *peer, struct xs_request *request); /* NULL unless it is a series */
} xs_request;

/* Returns XS_DONE or XS_CLOSED, or else queues the request and returns XS_WAIT. The request and
 * its bytes must then stay as they are until done is called. A failure is always told through done. */
xs_status xs_send(xs_peer *peer, xs_request *request);

/* The same for a series of messages, between which others may pass. When one has gone, refill puts the next in the
 * request, or returns false after the last. The helper may call refill for any client. A series goes on while its
 * sender computes only if the helper is retained, and the peer urges it. */
xs_status xs_send_series(xs_peer *peer, xs_request *request, bool (*refill)(xs_peer *peer, xs_request *request));

/* Sends a message now, or returns false, after which xs_send will take it. Through a ring,
 * this makes no system call and no allocation. */
#ifndef XS_TYPES_ONLY
static inline bool xs_try_send(xs_peer *peer, const xs_message *message);
#endif

/* The same, but only through a ring, and pack writes the body there. It gets message->body
 * as its source, and must not call the library. */
bool xs_try_pack(xs_peer *peer, const xs_message *message, void (*pack)(void *to, const void *source, size_t size));

/* ---- Receiving ---- */

typedef struct xs_client {
    uint8_t first_tag, last_tag;
    /* Takes the messages with those tags. The payload is read-only, lasts until this returns,
     * and may lie where the peer can still change it. */
    void (*receive)(xs_peer *peer, uint8_t tag, const void *payload, size_t size);
    /* Either end has begun to use a link. This comes before its messages, also for a peer that
     * was never added. It may be NULL. */
    void (*begin)(xs_peer *peer);
    /* Nothing more will come from the peer: XS_CLOSED or XS_FAILED. It may be NULL. */
    void (*end)(xs_peer *peer, xs_status status);
    /* Some area is no longer fit. This is repeated about 20 times a second until none is left. It may be NULL. */
    void (*check_areas)(void);
    /* Its callbacks, and those of its requests, may also come from the helper. */
    bool uses_helper;
    /* Otherwise, the helper shows it each message that is deferred for it. This may send, and may be NULL. */
    void (*preview)(xs_peer *peer, uint8_t tag, const void *payload, size_t size);
    struct xs_client *next; /* the library's */
} xs_client;

/* Adds a client until xs_close, or until xs_open fails. No other thread may be in the library.
 * It returns false if one of the tags is taken. A message whose tag has no client fails its link. */
bool xs_attach(xs_client *client);

/* Receives and sends what it can without waiting, and returns the number of messages. Its cost
 * follows the peers that are talking. It returns 0 at once if another call is under way. */
int xs_progress(void);

/* Receives the next message from one peer, as a rule no more, and returns the number of messages. It is quicker
 * than xs_progress, but a client that waits must call that too: this may miss a message that is not in a ring. */
int xs_poll_peer(xs_peer *peer);

/* ---- Waiting ---- */

/* Between these two, the calling thread does nothing but wait for progress, and so may sleep. They nest. */
void xs_begin_wait(void);
void xs_end_wait(void);

/* Polls whatever else a client's waits may depend on, and returns more than 0 if anything has happened there. */
typedef int xs_other_sources(void);

/* This is xs_progress, except that a thread that has been waiting for a while may sleep in it: within microseconds if
 * its core is shared, and otherwise after 12 ms. A message, room for a queued send, another thread's progress or a signal
 * wakes it. Else it returns after 100 us or an eighth of the time waited, and some milliseconds at most. Hold no lock. */
int xs_progress_or_sleep(xs_other_sources *others);

/* ---- Memory that neighbours can address ---- */

/* An area is a run of shared pages with many holders: the process that has offered it, and the neighbours that have
 * mapped it. Its pages are cleared and freed when the last holder has closed it, or has died. The helper may call all
 * of these functions, but no two threads may use one area at once. Close every area before xs_close. */
typedef struct {
    char *start; /* it starts a page, and never changes */
    size_t size;
} xs_area;

/* What a neighbour needs to map an area. A ticket that is all zeros names none. */
typedef struct {
    uint8_t bytes[64];
} xs_area_ticket;

/* Returns an area of zeros that as many of the peers as possible can map, and fills in its ticket. It returns NULL
 * and fills in why if none of them could, if pages are short, or if the area could not be made private later. */
xs_area *xs_area_offer(size_t size, xs_peer *const *peers, size_t peer_count, xs_area_ticket *ticket, xs_reason *why);

/* Maps an area of the size with which its owner has offered it. This needs no link. */
xs_area *xs_area_map(const xs_peer *owner, const xs_area_ticket *ticket, size_t size, xs_reason *why);

typedef enum {
    XS_AREA_FIT,
    XS_AREA_DRAINED, /* this guest's drain waits until the area is closed or private */
    XS_AREA_LOST     /* other memory has taken the place of its pages */
} xs_area_health;

/* It fills in why unless the area is fit. A private area is always fit. */
xs_area_health xs_area_check(const xs_area *area, xs_reason *why);

/* Puts private memory with the same contents at the same address, and gives up the shared pages. No store of this
 * process's threads is lost, but the other holders must have stopped storing. A failure changes nothing. */
bool xs_area_make_private(xs_area *area, xs_reason *why);

void xs_area_close(xs_area *area);

/* ---- Receiving and sending while the process computes ---- */

/* The helper is a thread that sleeps until a peer urges it, or sends over TCP. If nobody is calling
 * xs_progress then, it does so for the clients that have set uses_helper. Messages and callbacks for
 * other clients are deferred to the next xs_progress. With 64 MiB deferred, it stops receiving.
 *
 * The thread starts when it is first needed, and lasts until xs_close. If it cannot start, this fills in why. */
bool xs_helper_resume(xs_reason *why);

/* From about now until it is resumed, the helper only sends what xs_send has queued, unless it is retained. */
void xs_helper_pause(void);

/* While there have been more calls of the first than of the second, even a paused helper works when it is urged.
 * If its thread cannot start, all work waits for xs_progress. */
void xs_helper_retain(void);
void xs_helper_release(void);

/* Wakes the peer's helper, if it has one. That costs a packet and may come to nothing,
 * so call it when an answer is late, and again at growing intervals. */
void xs_urge(xs_peer *peer);

/* These count the bytes that a peer has been asked for, and those of them that have come. While some are missing and
 * the peer is silent, xs_progress urges it. Only a client's receive may call the second. */
void xs_expect(xs_peer *peer, size_t bytes);
void xs_count_arrival(xs_peer *peer, size_t bytes);

/* Locks a client's mutex against the helper and other threads. While neither can be in the library, this
 * takes two plain stores. The holder may send, but must not call xs_progress. Pass the token to xs_leave. */
typedef enum { XS_HOLDS_GATE, XS_HOLDS_GATE_AGAIN, XS_HOLDS_MUTEX } xs_lock_token;
typedef struct xs_caller_gate xs_caller_gate; /* the library has one */
#ifndef XS_TYPES_ONLY
static inline xs_caller_gate *xs_library_gate(void);
static inline xs_lock_token xs_enter(xs_caller_gate *gate, pthread_mutex_t *mutex);
static inline void xs_leave(xs_caller_gate *gate, pthread_mutex_t *mutex, xs_lock_token token);
/* Whether a held lock has kept the helper out since the last call. If so, the caller should run progress itself. */
static inline bool xs_is_progress_due(xs_caller_gate *gate);

#include "inline.h"
#endif

#endif
