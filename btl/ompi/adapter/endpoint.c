/* Endpoints: made by add_procs, or when a peer calls first. */
#include "xensock.h"

#include <stdlib.h>

#include "opal/runtime/opal_progress.h"

static opal_hash_table_t table; /* by process name */

static uint64_t key(opal_process_name_t name)
{
    return (uint64_t) name.jobid << 32 | name.vpid;
}

/* With MPI sessions, Open MPI may open the component again after closing it. */
void xs_endpoints_open(void)
{
    xs.closing = false;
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
    xs_watch_none();
}

/* Returns the one endpoint for a name, creating it if need be, and gives it the
 * link of peer unless that is NULL. */
static xs_endpoint *enter(opal_process_name_t name, const xs_peer *peer)
{
    void *found = NULL;
    OPAL_THREAD_LOCK(&xs.lock);
    if (opal_hash_table_get_value_uint64(&table, key(name), &found) != OPAL_SUCCESS) {
        found = xs_must(calloc(1, sizeof(xs_endpoint)));
        xs_must(opal_hash_table_set_value_uint64(&table, key(name), found) == OPAL_SUCCESS ? found : NULL);
    }
    xs_endpoint *endpoint = found;
    if (peer != NULL && endpoint->module == NULL) {
        *endpoint = (xs_endpoint){
            .port = peer->port, .module = &xs.modules[peer->module], .link = peer->link, .name = name};
    }
    OPAL_THREAD_UNLOCK(&xs.lock);
    return endpoint;
}

xs_endpoint *xs_look_up(opal_proc_t *proc)
{
    void *found = NULL;
    OPAL_THREAD_LOCK(&xs.lock);
    opal_hash_table_get_value_uint64(&table, key(proc->proc_name), &found);
    OPAL_THREAD_UNLOCK(&xs.lock);
    if (found != NULL) {
        return found;
    }

    /* A peer without a record is one that does not run xensock. */
    int rc;
    uint8_t *record = NULL;
    size_t size = 0;
    xs_peer peer = {0};
    OPAL_MODEX_RECV(rc, &mca_btl_xensock_component.btl_version, &proc->proc_name, &record, &size);
    char *host = xs_host_name(proc);
    bool known = rc == OPAL_SUCCESS && GO(xs_go_add_peer(record, size, proc->proc_name.vpid, host, &peer));
    free(host);
    free(record);
    return enter(proc->proc_name, known ? &peer : NULL);
}

/* reachable is NULL when Open MPI adds one peer on first use. */
int xs_add_procs(mca_btl_base_module_t *btl, size_t count, opal_proc_t **procs, xs_endpoint **endpoints,
                 opal_bitmap_t *reachable)
{
    for (size_t i = 0; i < count; i++) {
        endpoints[i] = NULL;
        if (key(procs[i]->proc_name) == key(OPAL_PROC_MY_NAME)) {
            continue;
        }
        xs_endpoint *endpoint = xs_look_up(procs[i]);
        if (endpoint->module == btl) {
            endpoints[i] = endpoint;
            if (reachable != NULL) {
                opal_bitmap_set_bit(reachable, (int) i);
            }
        }
    }
    return OPAL_SUCCESS;
}

/* Open MPI calls this at the end, and at once for a peer that it gives to another BTL.
 * A job that has not asked for xensock does not hear why. */
int xs_del_procs(mca_btl_base_module_t *btl, size_t count, opal_proc_t **procs, xs_endpoint **endpoints)
{
    for (size_t i = 0; i < count && xs_asked_for(); i++) {
        GO(xs_go_del_peer(endpoints[i]->link));
    }
    return OPAL_SUCCESS;
}

void xs_activate_arrivals(void)
{
    for (xs_peer peer = {0}; GO(xs_go_arrival(&peer));) {
        xs_watch(enter((opal_process_name_t){.jobid = peer.job, .vpid = peer.rank}, &peer));
    }
    /* Until a peer is added, Open MPI calls progress only one time in eight. */
    opal_progress_register(xs_progress);
}
