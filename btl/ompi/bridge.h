/* What the C adapter and Go say to each other. The functions are the exports of
 * the Go files beside this one; cgo writes their prototypes. */
#ifndef XENSOCK_BRIDGE_H
#define XENSOCK_BRIDGE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum {
    XS_DONE,
    XS_WAIT,
    XS_CLOSED, /* the peer has finalized */
    XS_FAILED  /* Go has told the user why */
} xs_status;

typedef enum { XS_SHARED_MEMORY, XS_ANYWHERE, XS_MODULES } xs_module;

/* The caller frees the strings. */
typedef struct {
    char *name, *fallback, *help;
    bool hidden;
} xs_parameter;

typedef struct {
    size_t eager_limit, rndv_eager_limit, max_send_size, max_send_size_on_tcp;
    size_t put_limit, get_limit, rdma_pipeline_send_length, rdma_pipeline_frag_size, min_rdma_pipeline_size;
    bool put, get; /* for messages */
    uint32_t exclusivity[XS_MODULES];
} xs_settings;

typedef struct {
    void *signals; /* struct xs_signals */
    void *record;  /* the caller frees it */
    size_t record_size;
} xs_opened;

typedef struct {
    uintptr_t link;
    void *port; /* struct xs_port */
    uint32_t job, rank;
    xs_module module;
} xs_peer;

typedef struct {
    void *head, *body;
    size_t head_size, body_size, sent;
    uint8_t tag;
    bool kept; /* Go sends a copy, and tells the outcome at a later try */
} xs_outgoing;

typedef struct {
    void *payload;
    size_t size;
    uint8_t tag;
} xs_incoming;

#endif
