/* The table of endpoints. One is made by add_procs, or when a peer connects first. */
#include "job.h"

#include "ompi/mca/bml/bml.h"
#include "ompi/proc/proc.h"
#include "opal/class/opal_hash_table.h"

static opal_mutex_t lock = OPAL_MUTEX_STATIC_INIT;
static opal_hash_table_t table; /* by process name; the lock guards it */

static uint64_t key(opal_process_name_t name)
{
    return (uint64_t) name.jobid << 32 | name.vpid;
}

void xs_endpoints_open(void)
{
    OBJ_CONSTRUCT(&table, opal_hash_table_t);
    opal_hash_table_init(&table, 64);
}

void xs_endpoints_close(void)
{
    uint64_t name;
    xs_endpoint *endpoint;
    OPAL_HASH_TABLE_FOREACH(name, uint64, endpoint, &table) {
        free(endpoint);
    }
    OBJ_DESTRUCT(&table);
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
        mca_btl_base_module_t *module = &xs_component.modules[peer->near ? XS_NEAR : XS_FAR];
        *endpoint = (xs_endpoint){.peer = peer, .module = module, .name = name};
        OBJ_CONSTRUCT(&endpoint->rdma_pending, opal_list_t);
        peer->context = endpoint;
    }
    OPAL_THREAD_UNLOCK(&lock);
    return endpoint;
}

xs_endpoint *xs_endpoint_of_peer(xs_peer *peer)
{
    return find_or_add((opal_process_name_t){.jobid = peer->name.job, .vpid = peer->name.rank}, peer);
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
    xs_peer *peer = xs_fetch_peer(proc, &why);
    if (peer == NULL) {
        xs_note_absent(proc, why.text);
    }
    return find_or_add(proc->proc_name, peer);
}

/* reachable is NULL when Open MPI adds one peer on first use. */
int xs_add_procs(mca_btl_base_module_t *btl, size_t count, opal_proc_t **procs, xs_endpoint **endpoints,
                 opal_bitmap_t *reachable)
{
    xs_check_exclusivity();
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
