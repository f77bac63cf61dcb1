#ifndef XENSOCK_MUST_H
#define XENSOCK_MUST_H

#include <stdio.h>
#include <stdlib.h>

/* For small allocations that cannot be refused. */
static inline void *xs_must(void *allocated)
{
    if (allocated == NULL) {
        fputs("xensock: out of memory\n", stderr);
        abort();
    }
    return allocated;
}

#endif
