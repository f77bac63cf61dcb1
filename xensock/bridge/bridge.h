/* What the library and Go say to each other, besides the types of xensock.h. The functions
 * are the exports of the Go files beside this one; cgo writes their prototypes. */
#ifndef XENSOCK_BRIDGE_H
#define XENSOCK_BRIDGE_H

#define XS_TYPES_ONLY
#include "../xensock.h"

typedef struct {
    xs_self self;
    void *signals; /* struct xs_signals */
} xs_opened;

typedef struct {
    xs_peer peer;
    uintptr_t handle;
    size_t number; /* small, and used again once its link has been removed */
    void *fast;    /* struct xs_fast_path */
} xs_described;

typedef struct {
    void *payload;
    size_t size;
    uint8_t tag;
} xs_incoming;

typedef struct {
    uintptr_t handle;
    void *pages, *mapping; /* the mapping contains the pages */
    size_t pages_size, mapping_size;
} xs_shared_area;

#endif
