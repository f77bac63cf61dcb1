/* The target datatype of an operation, as it travels. This is the description that Open MPI's engine
 * compiles when a type is committed. The target can use it at once, and from the helper's thread:
 * to build an MPI datatype again would take longer, and use tables that are not locked. */
#ifndef XENSOCK_OSC_LAYOUT_H
#define XENSOCK_OSC_LAYOUT_H

#include "btl/ompi/common/cursor.h"
#include "protocol.h"

xs_layout_header xs_layout_header_of(const opal_datatype_t *type);
xs_buffer xs_description_of(const opal_datatype_t *type);

/* A layout at the target. The component's lock guards it. */
typedef struct {
    opal_datatype_t type;
    size_t remaining; /* bytes of the description that have not come yet */
    unsigned references;
} xs_layout;

/* Returns a layout with one reference, or NULL if the header is invalid. */
xs_layout *xs_layout_begin(const xs_layout_header *header);
/* Adds a piece of the description, and returns whether it fits. */
bool xs_layout_add(xs_layout *layout, const char *piece, size_t size);
/* Drops a reference. The layout may be NULL. */
void xs_layout_release(xs_layout *layout);

#endif
