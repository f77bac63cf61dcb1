/* Put, get and the atomics. No rank can reach another's heap, so each is a
 * request that the target carries out in its progress, and answers. */
#ifndef XENSOCK_REMOTE_H
#define XENSOCK_REMOTE_H

#include "btl_xensock.h"

/* XS_FETCH and XS_UPDATE are atomics, with and without the old value in the answer. */
typedef enum { XS_PUT, XS_GET, XS_FETCH, XS_UPDATE, XS_ANSWER } xs_remote_kind;

typedef enum { XS_ADD, XS_AND, XS_OR, XS_XOR, XS_SWAP, XS_COMPARE_SWAP, XS_ATOMICS } xs_atomic;

/* Starts every message with XS_TAG_REMOTE. A put and an answer go in pieces, and
 * each piece's header describes what is left, that piece included. */
typedef struct {
    uint32_t kind;    /* xs_remote_kind */
    uint32_t atomic;  /* xs_atomic, in XS_FETCH and XS_UPDATE */
    uint64_t ticket;  /* the origin's, which the answer repeats */
    uint64_t address; /* in the target */
    uint64_t length;
} xs_remote_header;

/* Follows the header of XS_FETCH and XS_UPDATE. */
typedef struct {
    uint64_t value, expected;
} xs_operands;

/* remote_send.c */
extern size_t xs_ring_piece_size;
void xs_remote_send_copy(xs_endpoint *endpoint, const xs_remote_header *header, const void *body, size_t size);
/* Sends header->length bytes, which must stay in place until the last has gone. */
void xs_remote_stream(xs_endpoint *endpoint, const xs_remote_header *header, void *from);

/* remote_target.c */
extern xs_client xs_remote_client;
void xs_apply_atomic(const xs_remote_header *request, xs_operands operands, void *fetched);

/* remote_origin.c */
typedef struct {
    mca_btl_base_module_t *btl;
    xs_endpoint *handle; /* as Open MPI knows the peer in that module */
    void *local;
    mca_btl_base_registration_handle_t *registration;
    mca_btl_base_rdma_completion_fn_t callback;
    void *context, *data;
} xs_caller;

void xs_remote_open(const xs_limits *limits);
void xs_remote_close(void);
int xs_remote_start(const xs_caller *caller, xs_remote_header request, xs_operands operands);
bool xs_remote_answered(xs_endpoint *endpoint, const xs_remote_header *answer, const void *body, size_t size);
void xs_remote_abandon(xs_endpoint *endpoint);

/* remote_module.c */
extern mca_btl_base_module_t xs_one_sided;
void xs_one_sided_open(const xs_limits *limits);
void xs_add_put_and_get(mca_btl_base_module_t *sending, const xs_limits *limits);
/* Returns NULL for the rank itself. */
xs_endpoint *xs_peer_of(const xs_caller *caller);

/* remote_bid.c */
bool xs_bids_for_windows(void);
bool xs_has_self_btl(void);
/* For a rank that stands aside while others of its job may not. */
void xs_choose_windows_as_others_do(void);

/* remote_repair.c and remote_table.c, for 4.1 */
void xs_repair_osc_rdma(void);
struct ompi_communicator_t;
/* Collective. slice counts only on each host's first rank. */
int xs_repair_table(struct ompi_communicator_t *comm, void *slice);

#endif
