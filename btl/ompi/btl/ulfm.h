/* What the BTL does for the sends to a dead peer, in a job that goes on without it. */
#ifndef XENSOCK_ULFM_H
#define XENSOCK_ULFM_H

#include "btl_xensock.h"

#if OPAL_ENABLE_FT_MPI

void xs_ulfm_open(void);
void xs_ulfm_close(void);
/* Notes a fragment that is about to be sent. */
void xs_ulfm_note(xs_frag *frag);
/* Takes the place of the callback, for a fragment of ob1's that a dead peer will never get. */
void xs_ulfm_fail_frag(xs_endpoint *endpoint, xs_frag *frag);
/* Gives back all the room that sends to a dead peer have in the buffer of MPI_Buffer_attach. */
void xs_ulfm_free_buffers(const xs_endpoint *endpoint);

#else

/* No job of this Open MPI outlives a peer. */
static inline void xs_ulfm_open(void) {}
static inline void xs_ulfm_close(void) {}
static inline void xs_ulfm_note(xs_frag *frag) {}
static inline void xs_ulfm_fail_frag(xs_endpoint *endpoint, xs_frag *frag) {}
static inline void xs_ulfm_free_buffers(const xs_endpoint *endpoint) {}

#endif

#endif
