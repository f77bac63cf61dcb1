/* The table of endpoints. One is made by add_procs, or when a peer connects first. */
#include "job.h"

#include "ompi/mca/bml/bml.h"
#include "ompi/proc/proc.h"
#include "opal/class/opal_hash_table.h"
#include "opal/runtime/opal_progress.h"

/* The lock guards all of these. */
static opal_mutex_t lock = OPAL_MUTEX_STATIC_INIT;
static opal_hash_table_t table; /* by process name */
static xs_endpoint *foreign;    /* the endpoints in other jobs that have a peer, linked by next_foreign */
static opal_jobid_t newest_job; /* the other job that was met last, or else this rank's own */
static int fetching;            /* the threads that may have a peer which is not yet its endpoint's */

static uint64_t key(opal_process_name_t name)
{
    return (uint64_t) name.jobid << 32 | name.vpid;
}

/* Removes an endpoint's peer, unless that is still in use. The caller holds the lock. */
static bool remove_peer(xs_endpoint *endpoint)
{
    xs_peer *peer = endpoint->peer;
    __atomic_store_n(&endpoint->peer, NULL, __ATOMIC_RELAXED);
    /* Another thread may be connecting to the job. Either it finds no peer, or the next line finds its communicator. */
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    const bool is_removed = !xs_is_connected(endpoint->name.jobid) && xs_remove_peer(peer);
    if (!is_removed) {
        __atomic_store_n(&endpoint->peer, peer, __ATOMIC_RELEASE);
    }
    return is_removed;
}

/* The caller holds the lock. A job's endpoints mostly lie together, so a connected job is asked about once.
 * The newest job is spared, as its first communicator may still be in the making. */
static void remove_parted_peers(void)
{
    opal_jobid_t connected = OPAL_PROC_MY_NAME.jobid;
    xs_endpoint **at = &foreign;
    while (*at != NULL) {
        xs_endpoint *endpoint = *at;
        const opal_jobid_t job = endpoint->name.jobid;
        if (job != connected && xs_is_connected(job)) {
            connected = job;
        }
        const bool is_removed = job != connected && job != newest_job && remove_peer(endpoint);
        if (is_removed) {
            *at = endpoint->next_foreign;
        } else {
            at = &endpoint->next_foreign;
        }
    }
}

/* Open MPI tells no BTL that a job has gone. So what earlier jobs have left is freed whenever another
 * comes. That may be inside xs_progress, where no peer can be removed, so this is a progress function. */
static int tidy(void)
{
    OPAL_THREAD_LOCK(&lock);
    const bool can_tidy = fetching == 0;
    if (can_tidy) {
        opal_progress_unregister(tidy);
        remove_parted_peers();
    }
    OPAL_THREAD_UNLOCK(&lock);
    if (can_tidy) {
        xs_report_fallbacks();
    }
    return 0;
}

void xs_endpoints_open(void)
{
    OBJ_CONSTRUCT(&table, opal_hash_table_t);
    opal_hash_table_init(&table, 64);
    foreign = NULL;
    newest_job = OPAL_PROC_MY_NAME.jobid;
}

void xs_endpoints_close(void)
{
    opal_progress_unregister(tidy);
    uint64_t name;
    xs_endpoint *endpoint;
    OPAL_HASH_TABLE_FOREACH(name, uint64, endpoint, &table) {
        free(endpoint);
    }
    OBJ_DESTRUCT(&table);
}

/* The caller holds the lock. */
static void add_foreign(xs_endpoint *endpoint)
{
    endpoint->next_foreign = foreign;
    foreign = endpoint;
    if (endpoint->name.jobid != newest_job) {
        newest_job = endpoint->name.jobid;
        opal_progress_register(tidy);
    }
}

static int module_for(const xs_peer *peer)
{
    if (peer->near) {
        return XS_NEAR;
    }
    return peer->awaited ? XS_AWAITED : XS_FAR;
}

/* Gives a peer to an endpoint that has none. The caller holds the lock. */
static void adopt(xs_endpoint *endpoint, opal_process_name_t name, xs_peer *peer)
{
    if (endpoint->module == NULL) {
        endpoint->module = &xs_component.modules[module_for(peer)];
        endpoint->name = name;
        OBJ_CONSTRUCT(&endpoint->rdma_pending, opal_list_t);
    }
    endpoint->failed = false;
    endpoint->rdma_ended = false;
    if (name.jobid != OPAL_PROC_MY_NAME.jobid) {
        add_foreign(endpoint);
    }
    peer->context = endpoint;
    __atomic_store_n(&endpoint->peer, peer, __ATOMIC_RELEASE);
}

/* Returns the one endpoint for a name, creating it if need be, and gives it peer unless that is NULL. */
static xs_endpoint *find_or_add(opal_process_name_t name, xs_peer *peer)
{
    void *found = NULL;
    OPAL_THREAD_LOCK(&lock);
    opal_hash_table_get_value_uint64(&table, key(name), &found);
    if (found == NULL) {
        found = xs_check_alloc(calloc(1, sizeof(xs_endpoint)));
        const int rc = opal_hash_table_set_value_uint64(&table, key(name), found);
        xs_abort_unless_allocated(rc == OPAL_SUCCESS);
    }
    xs_endpoint *endpoint = found;
    if (peer != NULL && endpoint->peer == NULL) {
        adopt(endpoint, name, peer);
    }
    OPAL_THREAD_UNLOCK(&lock);
    return endpoint;
}

xs_endpoint *xs_endpoint_of_peer(xs_peer *peer)
{
    return find_or_add((opal_process_name_t){.jobid = peer->name.job, .vpid = peer->name.rank}, peer);
}

static void count_fetch(int change)
{
    OPAL_THREAD_LOCK(&lock);
    fetching += change;
    OPAL_THREAD_UNLOCK(&lock);
}

/* Gives a process's endpoint the peer of its record, or else says why there is none. Open MPI
 * may run its progress during the fetch, so that cannot hold the lock. */
static xs_endpoint *fetch(opal_proc_t *proc, xs_reason *why)
{
    count_fetch(1);
    xs_endpoint *endpoint = find_or_add(proc->proc_name, xs_fetch_peer(proc, why));
    count_fetch(-1);
    return endpoint;
}

xs_endpoint *xs_endpoint_of_proc(opal_proc_t *proc)
{
    void *found = NULL;
    OPAL_THREAD_LOCK(&lock);
    opal_hash_table_get_value_uint64(&table, key(proc->proc_name), &found);
    OPAL_THREAD_UNLOCK(&lock);
    if (found != NULL) {
        return found;
    }
    xs_reason why;
    xs_endpoint *endpoint = fetch(proc, &why);
    if (endpoint->module == NULL) {
        xs_note_absent(proc, why.text);
    }
    return endpoint;
}

xs_peer *xs_restore_peer(xs_endpoint *endpoint)
{
    xs_reason why;
    fetch(opal_proc_for_name(endpoint->name), &why);
    xs_peer *peer = __atomic_load_n(&endpoint->peer, __ATOMIC_ACQUIRE);
    if (peer == NULL) {
        xs_fail_unreachable(endpoint, why.text);
    }
    return peer;
}

/* reachable is NULL when Open MPI adds one peer on first use. */
int xs_add_procs(mca_btl_base_module_t *btl, size_t count, opal_proc_t **procs, xs_endpoint **endpoints,
                 opal_bitmap_t *reachable)
{
    xs_check_exclusivity();
    xs_wrap_blocking_calls();
    for (size_t i = 0; i < count; i++) {
        endpoints[i] = NULL;
        if (key(procs[i]->proc_name) == key(OPAL_PROC_MY_NAME)) {
            continue;
        }
        xs_endpoint *endpoint = xs_endpoint_of_proc(procs[i]);
        if (endpoint->module == btl) {
            endpoints[i] = endpoint;
            if (reachable != NULL) {
                opal_bitmap_set_bit(reachable, (int) i);
            }
        }
    }
    return OPAL_SUCCESS;
}

bool xs_sends_to(mca_btl_base_module_t *btl, opal_proc_t *proc)
{
    mca_bml_base_endpoint_t *routes = ((ompi_proc_t *) proc)->proc_endpoints[OMPI_PROC_ENDPOINT_TAG_BML];
    return routes != NULL && mca_bml_base_btl_array_find(&routes->btl_send, btl) != NULL;
}

/* Open MPI calls this at the end, and at once for a peer that it gives to another BTL. */
int xs_del_procs(mca_btl_base_module_t *btl, size_t count, opal_proc_t **procs, xs_endpoint **endpoints)
{
    for (size_t i = 0; i < count; i++) {
        if (!xs_sends_to(btl, procs[i])) {
            xs_note_outbid(procs[i], endpoints[i]);
        }
    }
    return OPAL_SUCCESS;
}
