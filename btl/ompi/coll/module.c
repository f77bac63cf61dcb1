/* A communicator's module. Whether there is one is decided as the communicator is made, and not at its first collective.
 * han edits the table of collectives as it goes, and would behave otherwise beneath a module that only handed calls on. */
#include "channel.h"

/* This is above tuned and han, and below the components that wrap others or use a network's own collectives. */
enum { PRIORITY = 40 };

#define RELEASE_UNDERLYING(name) \
    if (module->underlying.name##_module != NULL) { \
        OBJ_RELEASE(module->underlying.name##_module); \
    }

static void destruct(xs_module *module)
{
    for (int i = 0; i < module->topology.host.size; i++) {
        xs_channel_free(module->topology.routes[module->topology.host.ranks[i]].channel);
    }
    xs_topology_free(&module->topology);
    XS_HANDED_ON(RELEASE_UNDERLYING)
}

static void construct(xs_module *module)
{
    memset((char *) module + sizeof module->base, 0, sizeof *module - sizeof module->base);
}

static OBJ_CLASS_INSTANCE(xs_module, mca_coll_base_module_t, construct, destruct);

#define RETAIN_UNDERLYING(name) \
    if (comm->c_coll->coll_##name == NULL) { \
        return OMPI_ERR_NOT_FOUND; \
    } \
    module->underlying.name = comm->c_coll->coll_##name; \
    module->underlying.name##_module = comm->c_coll->coll_##name##_module; \
    OBJ_RETAIN(module->underlying.name##_module);

/* Open MPI has enabled the modules of lower priority by now. */
static int enable(mca_coll_base_module_t *base, ompi_communicator_t *comm)
{
    xs_module *module = (xs_module *) base;
    XS_HANDED_ON(RETAIN_UNDERLYING)
    return OMPI_SUCCESS;
}

/* Only within one job are all ranks sure to agree on which of them share a guest. */
static bool is_within_guest(ompi_communicator_t *comm)
{
    ompi_group_t *group = comm->c_local_group;
    if (ompi_group_have_remote_peers(group)) {
        return false;
    }
    for (int rank = 0; rank < ompi_comm_size(comm); rank++) {
        if (ompi_group_get_proc_name(group, rank).jobid != OPAL_PROC_MY_NAME.jobid) {
            return false;
        }
    }
    return true;
}

/* Returns false for an ID that is too long for a message's header. */
static bool find_id(const ompi_communicator_t *comm, xs_comm_id *id)
{
#if BTL_VERSION == 310
    *id = (xs_comm_id){.context = comm->c_contextid};
    return true;
#else
    if (!OMPI_COMM_IS_GLOBAL_INDEX(comm)) {
        /* A session's communicator has a number from PMIx. No other has this epoch. */
        *id = (xs_comm_id){.context = comm->c_contextid.cid_base, .epoch = UINT32_MAX};
        return comm->c_contextid.cid_sub.u64 == 0;
    }
    *id = (xs_comm_id){.context = comm->c_index};
#if OPAL_ENABLE_FT_MPI
    /* This keeps the messages of a collective that has failed from the next communicator with that context. */
    id->epoch = comm->c_epoch;
#endif
    return true;
#endif
}

/* Open MPI adds the ranks of its own node in MPI_Init, and any other at the first message. The rank then waits twice
 * for PMIx's thread, while its peers wait for the message. So this has it add the whole host, as it would a node. */
static void add_neighbours(const xs_topology *topology, ompi_communicator_t *comm)
{
    for (int i = 0; i < topology->host.size; i++) {
        const int rank = topology->host.ranks[i];
        if (topology->routes[rank].uses_link) {
            xs_btl->add_proc(&ompi_comm_peer_lookup(comm, rank)->super);
        }
    }
}

#define OFFER(name) module->base.coll_##name = xs_##name;

mca_coll_base_module_t *xs_query(ompi_communicator_t *comm, int *priority)
{
    xs_comm_id id;
    xs_topology topology = {0};
    if (OMPI_COMM_IS_INTER(comm) || is_within_guest(comm) || !find_id(comm, &id)) {
        return NULL;
    }
    const bool is_served = xs_topology_find(&topology, comm);
    if (!is_served) {
        return NULL;
    }
    if (comm == MPI_COMM_WORLD) {
        add_neighbours(&topology, comm);
    }
    xs_module *module = xs_check_alloc(OBJ_NEW(xs_module));
    module->comm = comm;
    module->id = id;
    module->topology = topology;
    module->base.coll_module_enable = enable;
    XS_COLLECTIVES(OFFER)
    *priority = PRIORITY;
    return &module->base;
}
