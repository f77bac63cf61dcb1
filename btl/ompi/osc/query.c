/* Decides whether xensock serves a window. Ranks that chose different components would wait for each other for
 * ever. So each first reads, in what the others have published, whether all of them have this
 * component. Only then can they talk, and agree on the rest. */
#include "window.h"

#include "ompi/mca/pml/base/base.h"
#include "opal/mca/base/mca_base_var_group.h"
#include "opal/mca/btl/base/base.h"

#include "btl/ompi/common/client.h"

/* Open MPI's own components have priorities from 5 to 101. */
enum { UNAVAILABLE = -1, LAST_RESORT = 1, PREFERRED = 110 };

/* Datatypes and operations travel in Open MPI's own form. */
typedef struct {
    uint32_t version, series, architecture;
} protocol;

static protocol own_protocol(void)
{
    return (protocol){XS_PROTOCOL_VERSION, OMPI_MAJOR_VERSION, opal_local_arch};
}

int xs_publish_protocol(void)
{
    int error;
    protocol own = own_protocol();
    OPAL_MODEX_SEND(error, XS_MODEX_GLOBAL, &mca_osc_xensock_component.osc_version, &own, sizeof own);
    return error;
}

static bool speaks_protocol(opal_proc_t *proc)
{
    size_t size = 0;
    const protocol own = own_protocol();
    uint8_t *bytes = xs_btl->fetch_published(&mca_osc_xensock_component.osc_version, proc, &size);
    const bool is_same = bytes != NULL && size == sizeof own && memcmp(bytes, &own, size) == 0;
    free(bytes);
    return is_same;
}

static opal_proc_t *proc_at(ompi_communicator_t *comm, int rank)
{
    return &ompi_comm_peer_lookup(comm, rank)->super;
}

/* Says why, once, if the job has asked for the report, or has asked for xensock and cannot have it. */
static void explain(bool is_trouble, const char *why)
{
    static const char *last_why;
    if (!xs_btl->reports && !(is_trouble && xs_btl->is_asked_for)) {
        return;
    }
    const char *before = __atomic_exchange_n(&last_why, why, __ATOMIC_RELAXED);
    if (before != why) {
        xs_btl->log("leaving a window to Open MPI's own components: %s", why);
    }
}

static bool can_all_take_part(ompi_communicator_t *comm)
{
    for (int rank = 0; rank < ompi_comm_size(comm); rank++) {
        if (rank == ompi_comm_rank(comm)) {
            continue;
        }
        if (xs_btl->peer_of(proc_at(comm, rank)) == NULL) {
            explain(true, "one of its ranks does not use xensock");
            return false;
        }
        if (!speaks_protocol(proc_at(comm, rank))) {
            explain(true, "one of its ranks has not loaded mca_osc_xensock.so, or has another release of it");
            return false;
        }
    }
    return true;
}

static bool carries_any(ompi_communicator_t *comm)
{
    for (int rank = 0; rank < ompi_comm_size(comm); rank++) {
        if (rank != ompi_comm_rank(comm) && xs_btl->carries(proc_at(comm, rank))) {
            return true;
        }
    }
    /* With no other BTL, even the rank itself counts. */
    return !xs_btl->has_other_btls;
}

static bool has_rdma_btl(void)
{
    mca_btl_base_selected_module_t *other;
    OPAL_LIST_FOREACH(other, &mca_btl_base_modules_initialized, mca_btl_base_selected_module_t) {
        const char *name = other->btl_component->btl_version.mca_component_name;
        const bool is_local = strcmp(name, XS_SHARED_MEMORY_BTL) == 0 || strcmp(name, "self") == 0;
        if (!is_local && (other->btl_module->btl_flags & MCA_BTL_FLAGS_ATOMIC_FOPS)) {
            return true;
        }
    }
    return false;
}

static bool has_component(const char *name)
{
    return mca_base_var_group_find("ompi", "osc", name) >= 0;
}

/* osc/ucx bids whether or not there is such a network, and would otherwise use TCP. */
bool xs_has_rdma_network(void)
{
    return has_rdma_btl() || has_component("portals4") || (has_component("ucx") && xs_has_rdma_device());
}

/* Each rank sets the ones that it knows to be true. */
enum { IS_CARRIED = 1, LACKS_NETWORK = 2, IS_ON_DEVICE = 4 };

int xs_query(ompi_win_t *win, void **base, size_t size, int disp_unit, ompi_communicator_t *comm, opal_info_t *info, int flavor)
{
    if (flavor == MPI_WIN_FLAVOR_SHARED || !xs_btl->is_under_pml() || !can_all_take_part(comm)) {
        return UNAVAILABLE;
    }
    const bool is_on_device = flavor == MPI_WIN_FLAVOR_CREATE && size > 0 && xs_is_on_device(*base);
    int facts = carries_any(comm) ? IS_CARRIED : 0;
    facts |= xs_has_rdma_network() ? 0 : LACKS_NETWORK;
    facts |= is_on_device ? IS_ON_DEVICE : 0;
    const int error = xs_allreduce(comm, &facts, MPI_BOR);
    if (error != OMPI_SUCCESS) {
        /* A rank has died, and every component will fail alike. */
        return UNAVAILABLE;
    }
    if (facts & IS_ON_DEVICE) {
        explain(false, "its memory is on a GPU");
        return UNAVAILABLE;
    }
    if (!(facts & IS_CARRIED)) {
        explain(false, "xensock carries none of its ranks, and serves it only if they cannot");
        return LAST_RESORT;
    }
    if (!(facts & LACKS_NETWORK)) {
        explain(false, "all its ranks have an RDMA network, and xensock serves it only if that cannot");
        return LAST_RESORT;
    }
    return PREFERRED;
}
