/* The modules that the component gives Open MPI once libxensock is open. */
#include "job.h"
#include "rdma.h"
#include "transfer.h"
#include "ulfm.h"

#include "opal/runtime/opal_progress.h"

struct xs_component xs_component;

static int register_error(mca_btl_base_module_t *btl, mca_btl_base_module_error_cb_fn_t callback)
{
    xs_component.on_error = callback;
    return OPAL_SUCCESS;
}

/* The modules share everything, so the first to be finalized ends it for all. */
static int finalize(mca_btl_base_module_t *btl)
{
    if (xs_component.closing) {
        return OPAL_SUCCESS;
    }
    xs_component.closing = true;
    mca_btl_xensock_service.is_open = false;
    opal_progress_unregister(xs_btl_progress);
    xs_unwrap_blocking_calls();
    xs_close();
    xs_report_fallbacks();
    xs_ulfm_close();
    xs_rdma_close();
    xs_transfers_close();
    xs_endpoints_close();
    xs_frags_close();
    return OPAL_SUCCESS;
}

static mca_btl_base_module_t sending_module(const xs_limits *limits, int kind)
{
    const bool near = kind == XS_NEAR;
    const uint32_t bids[XS_MODULES] = {
        [XS_NEAR] = limits->near_exclusivity,
        [XS_AWAITED] = limits->awaited_exclusivity,
        [XS_FAR] = limits->far_exclusivity,
    };
    return (mca_btl_base_module_t){
        .btl_component = &mca_btl_xensock_component,
        .btl_eager_limit = limits->eager_limit,
        .btl_rndv_eager_limit = near ? limits->rndv_eager_limit : limits->rndv_eager_limit_on_tcp,
        .btl_max_send_size = near ? limits->max_send_size : limits->max_send_size_on_tcp,
        .btl_exclusivity = bids[kind],
        /* These are vader's figures and tcp's. They matter only where another BTL bids the same. */
        .btl_latency = near ? 1 : 100,
        .btl_bandwidth = near ? 10000 : 100,
        .btl_flags = MCA_BTL_FLAGS_SEND,
        .btl_add_procs = xs_add_procs,
        .btl_del_procs = xs_del_procs,
        .btl_finalize = finalize,
        .btl_alloc = xs_alloc,
        .btl_free = xs_free,
        .btl_prepare_src = xs_prepare_src,
        .btl_send = xs_send_frag,
        .btl_sendi = xs_sendi,
        .btl_dump = mca_btl_base_dump,
        .btl_register_error = register_error,
    };
}

/* With MPI sessions, Open MPI may open the component again after closing it. */
mca_btl_base_module_t **xs_modules_open(const xs_self *self, int *count)
{
    const xs_limits *limits = &self->limits;
    xs_component.closing = false;
    xs_attach(&xs_btl_client);
    xs_attach(&xs_rdma_client);
    xs_endpoints_open();
    xs_frags_open(limits);
    xs_rdma_open();
    xs_ulfm_open();
    xs_service_open(self);

    mca_btl_base_module_t **modules = xs_check_alloc(calloc(XS_MODULES, sizeof *modules));
    for (int i = 0; i < XS_MODULES; i++) {
        xs_component.modules[i] = sending_module(limits, i);
        xs_add_put_and_get(&xs_component.modules[i], limits);
        modules[i] = &xs_component.modules[i];
    }
    *count = XS_MODULES;
    return modules;
}
