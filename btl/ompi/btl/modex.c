/* Exchanges address records through Open MPI's modex. A rank that stands aside publishes why,
 * in place of a record. Its peers can then say so, and need not wait for an answer that will not come. */
#include "job.h"

#define ABSENT "it stands aside: "

int xs_publish(const void *bytes, size_t size)
{
    int rc;
    OPAL_MODEX_SEND(rc, XS_MODEX_GLOBAL, &mca_btl_xensock_component.btl_version, (void *) bytes, size);
    return rc;
}

int xs_publish_absence(const char *why)
{
    char text[sizeof ABSENT + sizeof(xs_reason)];
    snprintf(text, sizeof text, ABSENT "%s", why);
    return xs_publish(text, strlen(text));
}

/* Returns what a process has published for a component, or NULL. The caller frees it. */
static uint8_t *fetch(const mca_base_component_t *component, opal_process_name_t name, size_t *size)
{
    int rc;
    uint8_t *bytes = NULL;
    OPAL_MODEX_RECV(rc, component, &name, &bytes, size);
    return rc == OPAL_SUCCESS ? bytes : NULL;
}

/* Open MPI 5 waits for ever for something that a process has not published. But all that a process
 * publishes comes together, so this waits for the part of a component that is sure to have one, and
 * then only looks. The answer must be exact: ranks that disagree about each other crash or hang. */
static uint8_t *fetch_if_any(const mca_base_component_t *component, const mca_base_component_t *sure,
                             opal_process_name_t name, size_t *size)
{
#if BTL_VERSION == 310
    return fetch(component, name, size);
#else
    free(fetch(sure, name, size));
    int rc;
    uint8_t *bytes = NULL;
    OPAL_MODEX_RECV_IMMEDIATE(rc, component, &name, &bytes, size);
    return rc == OPAL_SUCCESS ? bytes : NULL;
#endif
}

/* A process that has not loaded xensock has no record, but it has one of the BTL that reaches it instead. */
uint8_t *xs_fetch_from_any(const mca_base_component_t *component, opal_process_name_t name, size_t *size)
{
    const mca_btl_base_selected_module_t *network = xs_best_other_btl(XS_BETWEEN_MACHINES);
    const mca_btl_base_component_t *sure = network != NULL ? network->btl_component : &mca_btl_xensock_component;
    if (component == &sure->btl_version) {
        return fetch(component, name, size);
    }
    return fetch_if_any(component, &sure->btl_version, name, size);
}

uint8_t *xs_fetch_published(const mca_base_component_t *component, opal_proc_t *proc, size_t *size)
{
    return fetch_if_any(component, &mca_btl_xensock_component.btl_version, proc->proc_name, size);
}

xs_peer *xs_fetch_peer(opal_proc_t *proc, xs_reason *why)
{
    size_t size = 0;
    xs_peer *peer = NULL;
    uint8_t *record = xs_fetch_from_any(&mca_btl_xensock_component.btl_version, proc->proc_name, &size);
    if (record == NULL) {
        xs_set_reason(why, "it has not loaded xensock (install it there, and give all ranks the same --mca btl)");
    } else if (size >= strlen(ABSENT) && memcmp(record, ABSENT, strlen(ABSENT)) == 0) {
        xs_set_reason(why, "%.*s", (int) size, (const char *) record);
    } else {
        peer = xs_add_peer(record, size, xs_describe(proc).text, why);
    }
    free(record);
    return peer;
}
