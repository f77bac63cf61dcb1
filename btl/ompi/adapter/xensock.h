/* The Open MPI adapter. It implements the BTL interface, and writes and polls
 * rings; for everything else it calls Go (../bridge.h).
 *
 * Under MPI_THREAD_MULTIPLE one thread at a time runs progress, and xs.lock
 * guards sending and the endpoint table. No callback is made with it held. */
#ifndef XENSOCK_H
#define XENSOCK_H

#include "series.h"

#include <signal.h>
#include <stdio.h>

#include "opal/class/opal_free_list.h"
#include "opal/class/opal_hash_table.h"

#include "cache.h"
#include "internal/link/port.h"
#include "xensock_go.h"

/* The most messages taken from one peer, or sent to it, before it is the next one's turn. */
enum { XS_BATCH = 32 };

/* The tag of put, get and the atomics. Open MPI's own end below it. */
enum { XS_TAG_REMOTE = MCA_BTL_TAG_MAX };

/* A fragment is a descriptor. Segment 0 is its own buffer; segment 1, if there
 * is one, is the user's. */
typedef struct xs_frag {
    mca_btl_base_descriptor_t base;
    mca_btl_base_segment_t segments[2];
    opal_free_list_t *pool;
    struct xs_frag *next; /* in the endpoint's queue */
    xs_outgoing message;
    _Alignas(16) unsigned char buffer[];
} xs_frag;

/* An endpoint lasts until the component closes, whatever del_procs says: the
 * peer may still be sending. */
typedef struct mca_btl_base_endpoint_t {
    struct xs_port *port;
    xs_frag *first, *last; /* sends that wait for room */
    bool detour;           /* sends must go through Go, which has kept some */
    /* progress.c explains these. */
    struct mca_btl_base_endpoint_t *next_lively, *next_watched;
    bool lively, stirred, ended;
    xs_cache cache;
    mca_btl_base_module_t *module; /* NULL if xensock cannot reach the peer */
    uintptr_t link;
    opal_process_name_t name;
    bool failed;
} xs_endpoint;

extern struct xs_state {
    xs_endpoint *roused; /* lively, which progress has yet to learn */
    struct xs_signals *signals;
    opal_mutex_t lock;
    mca_btl_base_module_t modules[XS_MODULES];
    mca_btl_base_module_error_cb_fn_t on_error;
    /* Takes the messages with XS_TAG_REMOTE, from progress. */
    void (*on_remote)(xs_endpoint *endpoint, const void *payload, size_t size);
    /* Is told, from progress, that nothing more will come from a peer: it has failed or finalized. */
    void (*on_end)(xs_endpoint *endpoint);
    bool closing; /* the PML is gone, and takes no more callbacks */
} xs;

__attribute__((visibility("default"))) extern mca_btl_base_component_t mca_btl_xensock_component;

/* For small allocations that cannot be refused. */
static inline void *xs_must(void *allocated)
{
    if (allocated == NULL) {
        fputs("xensock: out of memory\n", stderr);
        abort();
    }
    return allocated;
}

/* Has progress attend to a peer. It needs xs.lock. */
static inline void xs_rouse(xs_endpoint *endpoint)
{
    __atomic_store_n(&endpoint->stirred, true, __ATOMIC_RELAXED);
    if (OPAL_UNLIKELY(!endpoint->lively)) {
        __atomic_store_n(&endpoint->lively, true, __ATOMIC_RELAXED);
        endpoint->next_lively = xs.roused;
        __atomic_store_n(&xs.roused, endpoint, __ATOMIC_RELAXED);
    }
}

/* runtime.c */
bool xs_start_go(void);
sigset_t xs_block_signals(void);

static inline void xs_restore_signals(const sigset_t *mask)
{
    pthread_sigmask(SIG_SETMASK, mask, NULL);
}

/* Every call into Go goes through this. A signal handler of the program's would
 * otherwise run on a goroutine's stack of a few KiB, and overrun it. */
#define GO(call)                                                                                                      \
    ({                                                                                                                \
        __attribute__((cleanup(xs_restore_signals))) const sigset_t mask_ = xs_block_signals();                       \
        call;                                                                                                         \
    })

/* guard.c */
bool xs_built_for_this_open_mpi(void);
bool xs_asked_for(void);
int xs_check_pml(void);

/* endpoint.c */
void xs_endpoints_open(void);
void xs_endpoints_close(void);
void xs_activate_arrivals(void);
xs_endpoint *xs_look_up(opal_proc_t *proc);
int xs_add_procs(mca_btl_base_module_t *btl, size_t count, opal_proc_t **procs, xs_endpoint **endpoints,
                 opal_bitmap_t *reachable);
int xs_del_procs(mca_btl_base_module_t *btl, size_t count, opal_proc_t **procs, xs_endpoint **endpoints);

/* fail.c */
/* Ends the job, or returns if the job can go on without the peer. Only the first call for a peer does anything. */
void xs_fail(xs_endpoint *endpoint) __attribute__((cold));

/* frag.c */
void xs_frags_open(const xs_settings *settings);
void xs_frags_close(void);
mca_btl_base_descriptor_t *xs_alloc(mca_btl_base_module_t *btl, xs_endpoint *endpoint, uint8_t order, size_t size,
                                    uint32_t flags);
int xs_free(mca_btl_base_module_t *btl, mca_btl_base_descriptor_t *descriptor);
mca_btl_base_descriptor_t *xs_prepare_src(mca_btl_base_module_t *btl, xs_endpoint *endpoint,
                                          opal_convertor_t *convertor, uint8_t order, size_t reserve, size_t *size,
                                          uint32_t flags);
size_t xs_pack(opal_convertor_t *convertor, void *to, size_t size);

/* send.c */
int xs_send(mca_btl_base_module_t *btl, xs_endpoint *endpoint, mca_btl_base_descriptor_t *descriptor,
            mca_btl_base_tag_t tag);
int xs_sendi(mca_btl_base_module_t *btl, xs_endpoint *endpoint, opal_convertor_t *convertor, void *header,
             size_t header_size, size_t payload_size, uint8_t order, uint32_t flags, mca_btl_base_tag_t tag,
             mca_btl_base_descriptor_t **descriptor);
int xs_flush(xs_endpoint *endpoint);

/* socket.c */
xs_port_result xs_socket_send(xs_endpoint *endpoint, const xs_outgoing *m);
/* The others are for progress alone. Those with a result give the number of messages. */
void xs_socket_note(xs_endpoint *endpoint);
int xs_socket_receive(xs_endpoint *endpoint);
int xs_sockets_poll(void);
void xs_sockets_close(void);

static inline bool xs_socket_is_lent(const xs_endpoint *endpoint)
{
    return __atomic_load_n(&endpoint->port->lease.in, __ATOMIC_RELAXED) == XS_LEASE_LENT;
}

/* progress.c */
void xs_watch(xs_endpoint *endpoint);
void xs_watch_none(void);
int xs_progress(void);
void xs_finish_sends(void);

#endif
