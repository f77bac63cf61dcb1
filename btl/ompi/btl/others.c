/* Finds out whether Open MPI's other BTLs are at work, since a rank must not sleep then. opal_progress keeps that to
 * itself. So a waiting rank calls their progress functions too, and asks libevent, which serves the tcp BTL. */
#include "btl_xensock.h"

#include <dlfcn.h>

#include "opal/mca/btl/base/base.h"

#if BTL_VERSION == 310
#include "opal/mca/event/event.h"
#else
#include "opal/util/event.h"
#endif

/* It is NULL with the libevent that comes with Open MPI 4.1, which is too old. */
static int (*get_max_events)(struct event_base *base, unsigned kinds, int clears);

#ifndef EVENT_BASE_COUNT_ACTIVE
#define EVENT_BASE_COUNT_ACTIVE 0
#endif

static bool has_tcp_btl(void)
{
    mca_btl_base_selected_module_t *selected;
    OPAL_LIST_FOREACH(selected, &mca_btl_base_modules_initialized, mca_btl_base_selected_module_t) {
        if (strcmp(selected->btl_component->btl_version.mca_component_name, "tcp") == 0) {
            return true;
        }
    }
    return false;
}

bool xs_find_other_sources(void)
{
    if (EVENT_BASE_COUNT_ACTIVE != 0) {
        /* The components are not linked with libevent, but Open MPI has loaded it. */
        get_max_events = (__typeof__(get_max_events)) dlsym(RTLD_DEFAULT, "event_base_get_max_events");
    }
    return get_max_events != NULL || !has_tcp_btl();
}

/* Returns more than 0 if libevent has made a callback since the last call. */
static int count_events(void)
{
    return get_max_events != NULL ? get_max_events(opal_sync_event_base, EVENT_BASE_COUNT_ACTIVE, true) : 0;
}

int xs_poll_other_sources(void)
{
    int count = count_events();
    mca_btl_base_selected_module_t *selected;
    OPAL_LIST_FOREACH(selected, &mca_btl_base_modules_initialized, mca_btl_base_selected_module_t) {
        const mca_btl_base_component_t *component = selected->btl_component;
        if (component != &mca_btl_xensock_component && component->btl_progress != NULL) {
            count += component->btl_progress();
        }
    }
    return count;
}
