/* What the components that borrow libxensock from the BTL have in common. */
#ifndef XENSOCK_CLIENT_H
#define XENSOCK_CLIENT_H

#include "service.h"

/* Returns NULL unless Open MPI has opened a BTL of the same build. This may then be an Open MPI
 * that the caller was not built for, so it must use nothing else. It gives the name of its own file. */
const xs_service *xs_find_service(const char *file);

/* Whether this machine has a device of an RDMA network. */
bool xs_has_rdma_device(void);

#endif
