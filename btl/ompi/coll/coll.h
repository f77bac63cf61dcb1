/* The coll component. It serves the blocking collectives of a communicator in which some guests share a host.
 *
 * Ranks that chose differently would wait for each other for ever. So every choice, from whether to serve a
 * communicator down to the size of a segment, follows only from the ranks' published locations, and from arguments
 * on which MPI makes them agree. None depends on the path that a link has now, and none needs a message.
 *
 * MPI lets one thread at a time run a collective on a communicator, and that thread owns the module. */
#ifndef XENSOCK_COLL_H
#define XENSOCK_COLL_H

#include "btl/ompi/common/service.h"

#include "ompi/communicator/communicator.h"
#include "ompi/datatype/ompi_datatype.h"
#include "ompi/mca/coll/coll.h"
#include "ompi/op/op.h"

#include "xensock/alloc.h"

#if BTL_VERSION == 310
typedef mca_coll_base_component_2_0_0_t xs_coll_component;
#define XS_COLL_VERSION MCA_COLL_BASE_VERSION_2_0_0
#else
typedef mca_coll_base_component_2_4_0_t xs_coll_component;
#define XS_COLL_VERSION MCA_COLL_BASE_VERSION_2_4_0
#endif

/* Names a communicator in the same way on all its ranks. A later one may have the same ID. */
typedef struct {
    uint64_t context;
    uint32_t epoch;
} xs_comm_id;

/* Some of a communicator's ranks, in rising order. */
typedef struct {
    int *ranks;
    int size;
    int self; /* the index of this rank, or among leaders that of its host */
} xs_team;

/* What this rank knows of one of the communicator's ranks. */
typedef struct {
    int host;                   /* the index of its host among the leaders */
    int index;                  /* its index among the ranks of that host */
    bool uses_link;             /* messages to it go straight to libxensock, and not through the PML */
    struct xs_channel *channel; /* NULL until the first such message */
} xs_route;

/* How a communicator lies on the hosts. It does not change. */
typedef struct {
    xs_route *routes; /* by rank */
    xs_team host;     /* the ranks on this rank's host */
    xs_team leaders;  /* the first rank of each host */
    int *host_starts; /* for each host and one past the last, the number of ranks on the hosts before it */
    bool is_in_order; /* the ranks of each host are consecutive */
    bool uses_only_links;
} xs_topology;

/* X is applied to the name of each collective that the component serves. */
#define XS_COLLECTIVES(X) X(barrier) X(bcast) X(reduce) X(allreduce) X(allgather) X(alltoall)
/* The same, for those of which it leaves some calls to Open MPI. */
#define XS_HANDED_ON(X) X(reduce) X(allreduce) X(alltoall)

#define XS_DECLARE_UNDERLYING(name) \
    mca_coll_base_module_##name##_fn_t name; \
    mca_coll_base_module_t *name##_module;

typedef struct {
    mca_coll_base_module_t base;
    ompi_communicator_t *comm;
    struct {
        XS_HANDED_ON(XS_DECLARE_UNDERLYING)
    } underlying; /* what Open MPI would have used without this component */
    xs_comm_id id;
    xs_topology topology;
    unsigned transfers_since_progress;
} xs_module;

/* Calls Open MPI's own collective. The arguments end with the communicator. */
#define XS_HAND_ON(module, name, ...) (module)->underlying.name(__VA_ARGS__, (module)->underlying.name##_module)

extern const xs_service *xs_btl;
__attribute__((visibility("default"))) extern xs_coll_component mca_coll_xensock_component;

/* report.c */
#define XS_DECLARE_COUNT(name) uint64_t name;
extern struct xs_served {
    XS_COLLECTIVES(XS_DECLARE_COUNT)
} xs_served;

static inline void xs_count_call(uint64_t *count)
{
    if (OPAL_UNLIKELY(xs_btl->reports)) {
        __atomic_fetch_add(count, 1, __ATOMIC_RELAXED);
    }
}

/* Says why a communicator is left to Open MPI, if the job has asked for the report. Each reason is given once. */
void xs_report_declined(const char *why);
void xs_report_served(void);

/* module.c */
mca_coll_base_module_t *xs_query(ompi_communicator_t *comm, int *priority);

/* topology.c */
/* Fills in the topology, or returns false if the communicator is better left to Open MPI. */
bool xs_topology_find(xs_topology *topology, ompi_communicator_t *comm);
void xs_topology_free(xs_topology *topology);

/* The collectives, each in the file of its name. */
int xs_barrier(ompi_communicator_t *comm, mca_coll_base_module_t *base);
int xs_bcast(void *buffer, int count, ompi_datatype_t *type, int root, ompi_communicator_t *comm,
             mca_coll_base_module_t *base);
int xs_reduce(const void *input, void *output, int count, ompi_datatype_t *type, ompi_op_t *op, int root,
              ompi_communicator_t *comm, mca_coll_base_module_t *base);
int xs_allreduce(const void *input, void *output, int count, ompi_datatype_t *type, ompi_op_t *op,
                 ompi_communicator_t *comm, mca_coll_base_module_t *base);
int xs_allgather(const void *input, int input_count, ompi_datatype_t *input_type, void *output, int count,
                 ompi_datatype_t *type, ompi_communicator_t *comm, mca_coll_base_module_t *base);
int xs_alltoall(const void *input, int input_count, ompi_datatype_t *input_type, void *output, int count,
                ompi_datatype_t *type, ompi_communicator_t *comm, mca_coll_base_module_t *base);

#endif
