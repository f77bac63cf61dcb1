/* The BTL: Open MPI's interface for sending and receiving, on top of libxensock. */
#ifndef BTL_XENSOCK_H
#define BTL_XENSOCK_H

#include "btl/ompi/common/service.h"

#include <stdio.h>

#include "opal/class/opal_free_list.h"

#include "xensock/alloc.h"
#include "xensock/print.h"

/* Open MPI gives a peer to the module with the highest exclusivity, which messages call its bid. One module
 * bids high for near peers, which can share memory with this rank. One bids just above tcp for those that
 * may become near, as after a drain, and one bids low for all others. */
enum { XS_NEAR, XS_AWAITED, XS_FAR, XS_MODULES };

/* A fragment is a descriptor. Segment 0 is its own buffer; segment 1, if there
 * is one, is the user's. */
typedef struct {
    mca_btl_base_descriptor_t base;
    mca_btl_base_segment_t segments[2];
    opal_free_list_t *pool;
    xs_request request;
    struct xs_transfer *transfer; /* NULL unless this stands for all the later parts of a message: see transfer.h */
    size_t send_size; /* under ULFM, the size of the whole message that this is a part of */
    _Alignas(16) unsigned char buffer[];
} xs_frag;

/* An endpoint lasts until the component closes, as Open MPI keeps its address that long. It is its peer's
 * context. The peer of a process in another job is removed once the two jobs have parted. */
typedef struct mca_btl_base_endpoint_t {
    /* These change under endpoint.c's lock. */
    xs_peer *peer;                 /* use xs_peer_of */
    mca_btl_base_module_t *module; /* set once; NULL if xensock cannot reach the process */
    opal_process_name_t name;      /* set with the module */
    struct mca_btl_base_endpoint_t *next_foreign;
    bool failed; /* set once, atomically, by xs_fail */
    /* The lock of rdma_origin.c guards these. */
    opal_list_t rdma_pending; /* the puts and gets that await an answer */
    bool rdma_ended;          /* no more answers will come */
} xs_endpoint;

/* This changes only while Open MPI starts or finalizes, with one thread. */
extern struct xs_component {
    mca_btl_base_module_t modules[XS_MODULES];
    mca_btl_base_module_error_cb_fn_t on_error;
    bool closing; /* the PML is gone, and takes no more callbacks */
} xs_component;

__attribute__((visibility("default"))) extern mca_btl_base_component_t mca_btl_xensock_component;
__attribute__((visibility("default"))) extern xs_service mca_btl_xensock_service;

/* module.c */
/* Returns the modules in a list that Open MPI frees, and sets their count. */
mca_btl_base_module_t **xs_modules_open(const xs_self *self, int *count);

/* endpoint.c */
void xs_endpoints_open(void);
void xs_endpoints_close(void);
/* These two make the endpoint on first use. */
xs_endpoint *xs_endpoint_of_peer(xs_peer *peer);
xs_endpoint *xs_endpoint_of_proc(opal_proc_t *proc);
xs_peer *xs_restore_peer(xs_endpoint *endpoint) __attribute__((cold));
/* Returns the peer of an endpoint that has a module. It lasts while a communicator has a process of its job. */
static inline xs_peer *xs_peer_of(xs_endpoint *endpoint)
{
    xs_peer *peer = __atomic_load_n(&endpoint->peer, __ATOMIC_ACQUIRE);
    return OPAL_LIKELY(peer != NULL) ? peer : xs_restore_peer(endpoint);
}
int xs_add_procs(mca_btl_base_module_t *btl, size_t count, opal_proc_t **procs, xs_endpoint **endpoints,
                 opal_bitmap_t *reachable);
int xs_del_procs(mca_btl_base_module_t *btl, size_t count, opal_proc_t **procs, xs_endpoint **endpoints);
/* Whether Open MPI sends to the process through that module. */
bool xs_sends_to(mca_btl_base_module_t *btl, opal_proc_t *proc);

/* wait.c */
/* Open MPI must have chosen its PML. Only the first call does anything, until the next of xs_unwrap_blocking_calls. */
void xs_wrap_blocking_calls(void);
void xs_unwrap_blocking_calls(void);
int xs_btl_progress(void);

/* others.c */
/* Returns false if the work of some other BTL cannot be seen. */
bool xs_find_other_sources(void);
xs_other_sources xs_poll_other_sources;

/* service.c */
void xs_service_open(const xs_self *self);
/* Warns if the osc component is missing. Open MPI must have opened all its components. */
void xs_check_osc_is_installed(void);

/* modex.c */
/* These two return an Open MPI status. */
int xs_publish(const void *record, size_t size);
int xs_publish_absence(const char *why);
/* Returns the peer of the record that a process has published, or else says why there is none. */
xs_peer *xs_fetch_peer(opal_proc_t *proc, xs_reason *why);
/* service.h describes these two. */
uint8_t *xs_fetch_from_any(const mca_base_component_t *component, opal_process_name_t name, size_t *size);
uint8_t *xs_fetch_published(const mca_base_component_t *component, opal_proc_t *proc, size_t *size);

/* connected.c */
/* Whether the job is this rank's own, or a communicator has a process of it. */
bool xs_is_connected(opal_jobid_t job);

/* fail.c */
/* Ends the job, or returns if the job can go on without the peer. Only the first call for a peer does anything. */
void xs_fail(xs_endpoint *endpoint) __attribute__((cold));
/* Ends the job, for a peer that require_shm rules out before it has a link. */
void xs_fail_unshared(opal_proc_t *proc, const char *why) __attribute__((noreturn));

/* Ends the job, for a process whose record could be had once, and no longer can. */
void xs_fail_unreachable(xs_endpoint *endpoint, const char *why) __attribute__((noreturn));

/* frag.c */
void xs_frags_open(const xs_limits *limits);
void xs_frags_close(void);
mca_btl_base_descriptor_t *xs_alloc(mca_btl_base_module_t *btl, xs_endpoint *endpoint, uint8_t order, size_t size,
                                    uint32_t flags);
int xs_free(mca_btl_base_module_t *btl, mca_btl_base_descriptor_t *descriptor);
mca_btl_base_descriptor_t *xs_prepare_src(mca_btl_base_module_t *btl, xs_endpoint *endpoint,
                                          opal_convertor_t *convertor, uint8_t order, size_t reserve, size_t *size,
                                          uint32_t flags);
size_t xs_pack(opal_convertor_t *convertor, void *to, size_t size);

/* send.c */
int xs_send_frag(mca_btl_base_module_t *btl, xs_endpoint *endpoint, mca_btl_base_descriptor_t *descriptor,
                 mca_btl_base_tag_t tag);
int xs_sendi(mca_btl_base_module_t *btl, xs_endpoint *endpoint, opal_convertor_t *convertor, void *header,
             size_t header_size, size_t payload_size, uint8_t order, uint32_t flags, mca_btl_base_tag_t tag,
             mca_btl_base_descriptor_t **descriptor);

/* receive.c */
extern xs_client xs_btl_client;

#endif
