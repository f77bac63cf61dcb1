/* Where each process runs, and what it can do. Each publishes that once, and so all ranks see the same. */
#ifndef XENSOCK_COLL_LOCATION_H
#define XENSOCK_COLL_LOCATION_H

#include "coll.h"

/* It changes with the messages, and with every choice on which ranks must agree. */
enum { XS_COLL_PROTOCOL = 1 };

/* Why a process takes no part. */
typedef enum {
    XS_NO_OBSTACLE,
    XS_NOT_LOADED,
    XS_OTHER_RELEASE,
    XS_USES_GPU,
    XS_FETCHES_ON_DEMAND,
    XS_PREFERS_HAN,
    XS_OBSTACLES
} xs_obstacle;

typedef struct {
    uint32_t protocol, series, architecture;
    uint32_t guest; /* Open MPI's number for the node */
    xs_host host;   /* all zeros unless xensock carries the messages to its neighbours */
    uint8_t obstacle;
    uint8_t carries_own_guest, has_rdma_device, is_fault_tolerant; /* each is 0 or 1 */
} xs_location;

/* Publishes this process's location. */
void xs_locations_open(void);
void xs_locations_close(void);

/* Only the obstacle is valid, unless it is XS_NO_OBSTACLE. */
xs_location xs_location_of(opal_process_name_t name);
const char *xs_obstacle_text(xs_obstacle obstacle);

#endif
