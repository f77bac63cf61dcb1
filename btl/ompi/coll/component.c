/* The component's life. Open MPI opens it before the BTLs start, and calls init once the ranks have exchanged
 * what they have published. */
#include "channel.h"
#include "location.h"
#include "pool.h"

#include "opal/mca/base/mca_base_component_repository.h"

#include "btl/ompi/common/client.h"

const xs_service *xs_btl;

static bool has_started;

static void start(void)
{
    has_started = true;
    /* libxensock may call the client until the BTL closes, which is after Open MPI would unload this file. */
    mca_base_component_repository_retain_component("coll", "xensock");
    xs_channels_open();
    xs_locations_open();
}

static int open_component(void)
{
    xs_btl = xs_find_service("mca_coll_xensock.so");
    if (xs_btl == NULL) {
        return OMPI_ERR_NOT_AVAILABLE;
    }
    xs_btl->call_when_open(start);
    return OMPI_SUCCESS;
}

static int close_component(void)
{
    if (xs_btl != NULL) {
        xs_btl->call_when_open(NULL);
    }
    if (has_started) {
        has_started = false;
        xs_report_served();
        xs_locations_close();
        xs_channels_close();
        xs_pool_trim();
    }
    return OMPI_SUCCESS;
}

static int init(bool progress_threads, bool mpi_threads)
{
    return has_started && xs_btl->is_open && xs_btl->is_under_pml() ? OMPI_SUCCESS : OMPI_ERR_NOT_AVAILABLE;
}

xs_coll_component mca_coll_xensock_component = {
    .collm_version = {XS_COLL_VERSION, .mca_component_name = "xensock", .mca_open_component = open_component,
                      .mca_close_component = close_component},
    .collm_init_query = init,
    .collm_comm_query = xs_query,
};
