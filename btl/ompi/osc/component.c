/* The component's life. Open MPI opens it after the BTLs, and calls init once they have started. */
#include "window.h"

#include "opal/mca/base/mca_base_component_repository.h"

#include "btl/ompi/common/client.h"

const xs_service *xs_btl;
struct xs_osc_lock xs_osc = {.mutex = PTHREAD_MUTEX_INITIALIZER};

static int open_component(void)
{
    xs_btl = xs_find_service("mca_osc_xensock.so");
    return xs_btl != NULL ? xs_publish_protocol() : OMPI_ERR_NOT_AVAILABLE;
}

static int init(bool progress_threads, bool mpi_threads)
{
    if (!xs_btl->is_open) {
        return OMPI_ERR_NOT_AVAILABLE;
    }
    /* libxensock may call the client until the BTL closes, which is after Open MPI would unload this file. */
    mca_base_component_repository_retain_component("osc", "xensock");
    xs_btl->attach(&xs_window_client);
    return OMPI_SUCCESS;
}

/* Open MPI has freed all windows by now. */
static int finalize(void)
{
    return OMPI_SUCCESS;
}

ompi_osc_base_component_t mca_osc_xensock_component = {
    .osc_version = {OMPI_OSC_BASE_VERSION_3_0_0, .mca_component_name = "xensock", .mca_open_component = open_component},
    .osc_init = init,
    .osc_query = xs_query,
    .osc_select = xs_window_create,
    .osc_finalize = finalize,
};
