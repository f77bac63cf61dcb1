/* Groups a communicator's ranks by host, and judges whether that gains anything. */
#include "location.h"

typedef struct {
    xs_location location;
    int rank;
} member;

static bool has_host(const xs_location *location)
{
    return memcmp(&location->host, &(xs_host){{0}}, sizeof(xs_host)) != 0;
}

/* A guest that has no host counts as a host of its own. */
static int compare_hosts(const xs_location *a, const xs_location *b)
{
    if (!has_host(a) && !has_host(b)) {
        return (a->guest > b->guest) - (a->guest < b->guest);
    }
    return memcmp(&a->host, &b->host, sizeof(xs_host));
}

static int by_host_and_rank(const void *left, const void *right)
{
    const member *a = left, *b = right;
    const int order = compare_hosts(&a->location, &b->location);
    return order != 0 ? order : a->rank - b->rank;
}

static bool share_link(const xs_location *a, const xs_location *b)
{
    const bool is_carried = a->guest != b->guest || (a->carries_own_guest && b->carries_own_guest);
    return is_carried && has_host(a) && compare_hosts(a, b) == 0;
}

/* Fills in the members by rank. It returns why the communicator cannot be served, or NULL. */
static const char *locate(member *members, ompi_communicator_t *comm)
{
    xs_obstacle obstacle = xs_location_of(OPAL_PROC_MY_NAME).obstacle;
    for (int rank = 0; rank < ompi_comm_size(comm) && obstacle == XS_NO_OBSTACLE; rank++) {
        members[rank] = (member){xs_location_of(ompi_group_get_proc_name(comm->c_local_group, rank)), rank};
        obstacle = members[rank].location.obstacle;
    }
    return xs_obstacle_text(obstacle);
}

/* The members are sorted. It returns why Open MPI's own collectives are as good, or NULL. */
static const char *judge(const member *members, int size)
{
    bool shares_host = false, spans_hosts = false, has_rdma_network = members[0].location.has_rdma_device;
    for (int i = 1; i < size; i++) {
        const xs_location *previous = &members[i - 1].location, *location = &members[i].location;
        const bool is_same_host = compare_hosts(previous, location) == 0;
        shares_host |= is_same_host && previous->guest != location->guest;
        spans_hosts |= !is_same_host;
        has_rdma_network &= location->has_rdma_device != 0;
    }
    if (!shares_host) {
        return "no two of its guests are known to share a host";
    }
    return spans_hosts && has_rdma_network ? "it spans hosts, and all its ranks have an RDMA network" : NULL;
}

/* The members are sorted. For now, a route's host is the rank of that host's leader. */
static void make_routes(xs_topology *topology, const member *members, int size, int own_rank)
{
    const xs_location own = xs_location_of(OPAL_PROC_MY_NAME);
    int first = 0;
    topology->routes = xs_check_alloc(calloc((size_t) size, sizeof(xs_route)));
    topology->is_in_order = true;
    for (int i = 0; i < size; i++) {
        if (compare_hosts(&members[first].location, &members[i].location) != 0) {
            first = i;
        }
        xs_route *route = &topology->routes[members[i].rank];
        route->host = members[first].rank;
        route->index = i - first;
        route->uses_link = members[i].rank != own_rank && share_link(&own, &members[i].location);
        topology->is_in_order &= members[i].rank == route->host + route->index;
        topology->leaders.size += route->index == 0;
        topology->host.size += compare_hosts(&own, &members[i].location) == 0;
    }
}

static void make_teams(xs_topology *topology, int size, int own_rank)
{
    xs_route *routes = topology->routes;
    const int own_leader = routes[own_rank].host;
    int hosts = 0;
    topology->host.ranks = xs_check_alloc(calloc((size_t) topology->host.size, sizeof(int)));
    topology->leaders.ranks = xs_check_alloc(calloc((size_t) topology->leaders.size, sizeof(int)));
    for (int rank = 0; rank < size; rank++) {
        const int leader = routes[rank].host;
        if (leader == own_leader) {
            topology->host.ranks[routes[rank].index] = rank;
        }
        if (leader == rank) {
            topology->leaders.ranks[hosts] = rank;
            routes[rank].host = hosts;
            hosts++;
        } else {
            routes[rank].host = routes[leader].host;
        }
    }
    topology->host.self = routes[own_rank].index;
    topology->leaders.self = routes[own_rank].host;
}

static int *find_host_starts(const xs_topology *topology, int size)
{
    int *starts = xs_check_alloc(calloc((size_t) topology->leaders.size + 1, sizeof(int)));
    for (int rank = 0; rank < size; rank++) {
        starts[topology->routes[rank].host + 1]++;
    }
    for (int host = 0; host < topology->leaders.size; host++) {
        starts[host + 1] += starts[host];
    }
    return starts;
}

static int by_guest(const void *left, const void *right)
{
    const uint32_t a = ((const member *) left)->location.guest, b = ((const member *) right)->location.guest;
    return (a > b) - (a < b);
}

/* Whether every two members share a link, given that all are on one host. It reorders them. */
static bool are_all_linked(member *members, int size)
{
    qsort(members, (size_t) size, sizeof *members, by_guest);
    for (int i = 1; i < size; i++) {
        if (!share_link(&members[i - 1].location, &members[i].location)) {
            return false;
        }
    }
    return true;
}

/* A collective that fails leaves messages behind. Those on a link name their communicator's epoch, but those of the
 * PML do not, and a later communicator with the same context ID would take them for its own. */
static bool may_mix_up_messages(const xs_topology *topology, const member *members, int size)
{
    bool may_fail = false;
    for (int i = 0; i < size; i++) {
        may_fail |= members[i].location.is_fault_tolerant != 0;
    }
    return may_fail && !topology->uses_only_links;
}

bool xs_topology_find(xs_topology *topology, ompi_communicator_t *comm)
{
    const int size = ompi_comm_size(comm), own_rank = ompi_comm_rank(comm);
    member *members = xs_check_alloc(calloc((size_t) size, sizeof *members));
    const char *why_not = locate(members, comm);
    if (why_not == NULL) {
        qsort(members, (size_t) size, sizeof *members, by_host_and_rank);
        why_not = judge(members, size);
    }
    if (why_not == NULL) {
        make_routes(topology, members, size, own_rank);
        make_teams(topology, size, own_rank);
        topology->host_starts = find_host_starts(topology, size);
        topology->uses_only_links = topology->leaders.size == 1 && are_all_linked(members, size);
    }
    if (why_not == NULL && may_mix_up_messages(topology, members, size)) {
        why_not = "the job runs with ULFM, and not all of its ranks are joined by rings";
        xs_topology_free(topology);
    }
    if (why_not != NULL) {
        xs_report_declined(why_not);
    }
    free(members);
    return why_not == NULL;
}

void xs_topology_free(xs_topology *topology)
{
    free(topology->routes);
    free(topology->host_starts);
    free(topology->host.ranks);
    free(topology->leaders.ranks);
}
