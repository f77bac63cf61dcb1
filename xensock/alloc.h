/* Ends the process when an allocation fails that is small, and that no caller could do without. */
#ifndef XENSOCK_ALLOC_H
#define XENSOCK_ALLOC_H

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

static inline void xs_abort_unless_allocated(bool is_allocated)
{
    if (!is_allocated) {
        fputs("xensock: out of memory\n", stderr);
        abort();
    }
}

static inline void *xs_check_alloc(void *allocated)
{
    xs_abort_unless_allocated(allocated != NULL);
    return allocated;
}

#endif
