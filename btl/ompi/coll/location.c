/* Publishes this process's location, and fetches and remembers those of others. */
#include "location.h"

#include "btl/ompi/common/client.h"
#include "btl/ompi/common/mca.h"

#if BTL_VERSION == 310
#include "opal/runtime/opal_params.h"
#else
#include "opal/mca/accelerator/base/base.h"
#endif

/* It lasts as long as the process, since after a session has ended, peers may still be given the old one. */
static xs_location own;

/* The locations in this process's job, by rank. One that is not yet known has protocol 0. The lock guards them. */
static xs_location *known;
static size_t job_size;
static opal_mutex_t lock = OPAL_MUTEX_STATIC_INIT;

/* One rank's buffer may be on a GPU while another's is not, so this cannot be decided call by call. */
static bool may_use_gpu(void)
{
#if BTL_VERSION == 310
    return OPAL_CUDA_SUPPORT && opal_cuda_support;
#else
    return strcmp(opal_accelerator_base_selected_component.base_version.mca_component_name, "null") != 0;
#endif
}

/* In Open MPI 4.1, han runs only if it is asked for. It hands a call on to the topmost module, which would hand it back. */
static bool prefers_han(void)
{
    xs_mca_value priority = xs_mca_read((xs_mca_name){"ompi", "coll", "han", "priority"}, MCA_BASE_VAR_TYPE_INT);
    const bool is_raised = priority.text != NULL && atoi(priority.text) > 0;
    free(priority.text);
    return OMPI_MAJOR_VERSION == 4 && is_raised;
}

static xs_obstacle own_obstacle(void)
{
    if (may_use_gpu()) {
        return XS_USES_GPU;
    }
    if (!opal_pmix_collect_all_data) {
        return XS_FETCHES_ON_DEMAND;
    }
    return prefers_han() ? XS_PREFERS_HAN : XS_NO_OBSTACLE;
}

/* Under a launcher that numbers no nodes, this is a hash of the node's name. A collision costs only speed. */
static uint32_t own_guest(void)
{
    int error;
    uint32_t guest = 0, *into = &guest;
#if BTL_VERSION == 310
    OPAL_MODEX_RECV_VALUE_OPTIONAL(error, OPAL_PMIX_NODEID, &OPAL_PROC_MY_NAME, &into, OPAL_UINT32);
#else
    OPAL_MODEX_RECV_VALUE_OPTIONAL(error, PMIX_NODEID, &OPAL_PROC_MY_NAME, &into, PMIX_UINT32);
#endif
    for (const char *c = opal_process_info.nodename; error != OPAL_SUCCESS && *c != '\0'; c++) {
        guest = 31 * guest + (uint8_t) *c;
    }
    return guest;
}

static xs_location own_location(void)
{
    return (xs_location){
        .protocol = XS_COLL_PROTOCOL,
        .series = OMPI_MAJOR_VERSION,
        .architecture = opal_local_arch,
        .guest = own_guest(),
        .host = xs_btl->carries_other_guests ? xs_btl->host : (xs_host){{0}},
        .obstacle = own_obstacle(),
        .carries_own_guest = xs_btl->carries_own_guest,
        .has_rdma_device = xs_has_rdma_device(),
        .is_fault_tolerant = XS_FAULT_TOLERANT,
    };
}

void xs_locations_open(void)
{
    int error;
    if (own.protocol == 0) {
        own = own_location();
    }
    OPAL_MODEX_SEND(error, XS_MODEX_GLOBAL, &mca_coll_xensock_component.collm_version, &own, sizeof own);
    if (error != OPAL_SUCCESS) {
        own.obstacle = XS_NOT_LOADED;
    }
    job_size = (size_t) ompi_proc_world_size();
    known = xs_check_alloc(calloc(job_size, sizeof *known));
}

void xs_locations_close(void)
{
    free(known);
    known = NULL;
}

static xs_location fetch(opal_process_name_t name)
{
    size_t size = 0;
    xs_location location = {0};
    uint8_t *bytes = xs_btl->fetch_from_any(&mca_coll_xensock_component.collm_version, name, &size);
    if (bytes == NULL) {
        return (xs_location){.protocol = XS_COLL_PROTOCOL, .obstacle = XS_NOT_LOADED};
    }
    if (size == sizeof location) {
        memcpy(&location, bytes, size);
    }
    free(bytes);
    const bool is_alike = location.protocol == own.protocol && location.series == own.series &&
                          location.architecture == own.architecture && location.obstacle < XS_OBSTACLES;
    return is_alike ? location : (xs_location){.protocol = XS_COLL_PROTOCOL, .obstacle = XS_OTHER_RELEASE};
}

xs_location xs_location_of(opal_process_name_t name)
{
    if (name.jobid != OPAL_PROC_MY_NAME.jobid || name.vpid >= job_size) {
        return fetch(name);
    }
    if (name.vpid == OPAL_PROC_MY_NAME.vpid) {
        return own;
    }
    OPAL_THREAD_LOCK(&lock);
    xs_location location = known[name.vpid];
    OPAL_THREAD_UNLOCK(&lock);
    if (location.protocol == 0) {
        /* Open MPI may run its progress during the fetch, so that cannot hold the lock. */
        location = fetch(name);
        OPAL_THREAD_LOCK(&lock);
        known[name.vpid] = location;
        OPAL_THREAD_UNLOCK(&lock);
    }
    return location;
}

const char *xs_obstacle_text(xs_obstacle obstacle)
{
    static const char *const texts[XS_OBSTACLES] = {
        [XS_NOT_LOADED] = "one of its ranks does not use xensock, or has not loaded mca_coll_xensock.so",
        [XS_OTHER_RELEASE] = "one of its ranks has another release of mca_coll_xensock.so, or another kind of processor",
        [XS_USES_GPU] = "one of its ranks may have buffers on a GPU",
        [XS_FETCHES_ON_DEMAND] = "pmix_base_collect_data is off, so asking where each rank runs would be slow",
        [XS_PREFERS_HAN] = "coll_han_priority is set",
    };
    return texts[obstacle];
}
