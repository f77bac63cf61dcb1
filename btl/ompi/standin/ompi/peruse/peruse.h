/* Open MPI's header for send requests includes this, but Open MPI installs it only if it was
 * built with PERUSE. Without that, one type is needed from it. */
#ifndef XENSOCK_STANDIN_PERUSE_H
#define XENSOCK_STANDIN_PERUSE_H

typedef void *peruse_event_h;

#endif
