/* Emulates RDMA put and get, with which ob1 moves long messages if the flags parameter allows it. No rank can
 * reach another's heap, so each is a request that the target carries out in its progress, and answers. */
#ifndef XENSOCK_RDMA_H
#define XENSOCK_RDMA_H

#include "btl_xensock.h"

/* These numbers are on the wire, and must not change. */
typedef enum { XS_PUT, XS_GET, XS_ANSWER = 4 } xs_rdma_kind;

/* Starts every message with XS_TAG_RDMA. A put and an answer go in pieces, and
 * each piece's header describes what is left, that piece included. */
typedef struct {
    uint32_t kind;    /* xs_rdma_kind */
    uint32_t unused;
    uint64_t id;      /* the origin's, which the answer repeats */
    uint64_t address; /* in the target */
    uint64_t length;
} xs_rdma_header;

/* rdma_send.c */
void xs_rdma_send_header(xs_endpoint *endpoint, const xs_rdma_header *header);
/* Sends header->length bytes, which must stay in place until the last has gone. */
void xs_rdma_stream(xs_endpoint *endpoint, const xs_rdma_header *header, void *from);

/* rdma_target.c */
extern xs_client xs_rdma_client;

/* rdma_origin.c */
void xs_rdma_open(void);
void xs_rdma_close(void);
void xs_add_put_and_get(mca_btl_base_module_t *module, const xs_limits *limits);
/* Takes a piece of an answer, and returns false if it does not fit the operation. */
bool xs_rdma_handle_answer(xs_endpoint *endpoint, const xs_rdma_header *answer, const void *body, size_t size);
/* Fails the endpoint's operations, present and future. */
void xs_rdma_abandon(xs_endpoint *endpoint);

#endif
