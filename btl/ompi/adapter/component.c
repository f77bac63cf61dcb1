/* The component's life: parameters, start and end. */
#include "remote.h"

#include <stdlib.h>

#include "opal/mca/btl/base/base.h"
#include "opal/runtime/opal_progress.h"
#include "opal/util/error.h"

struct xs_state xs;

/* Every parameter is a string to Open MPI. Go defines and checks them. */
enum { MAX_PARAMETERS = 64 };
static char *values[MAX_PARAMETERS];
static size_t parameter_count;

static int register_parameters(void)
{
    if (!xs_built_for_this_open_mpi() || !xs_start_go()) {
        return OPAL_ERR_NOT_AVAILABLE;
    }
    xs_parameter p;
    for (parameter_count = 0; parameter_count < MAX_PARAMETERS && GO(xs_go_parameter(parameter_count, &p));
         parameter_count++) {
        values[parameter_count] = p.fallback; /* Open MPI puts a copy in its place */
        mca_base_var_flag_t flags = p.hidden ? MCA_BASE_VAR_FLAG_INTERNAL : 0;
        int index = mca_base_component_var_register(&mca_btl_xensock_component.btl_version, p.name, p.help,
                                                    MCA_BASE_VAR_TYPE_STRING, NULL, 0, flags, OPAL_INFO_LVL_1,
                                                    MCA_BASE_VAR_SCOPE_READONLY, &values[parameter_count]);
        free(p.name);
        free(p.fallback);
        free(p.help);
        if (index < 0) {
            return index;
        }
    }
    return OPAL_SUCCESS;
}

static int register_error(mca_btl_base_module_t *btl, mca_btl_base_module_error_cb_fn_t callback)
{
    xs.on_error = callback;
    return OPAL_SUCCESS;
}

/* The modules share everything, so the first to be finalized ends it for all. */
static int finalize(mca_btl_base_module_t *btl)
{
    if (xs.closing) {
        return OPAL_SUCCESS;
    }
    xs.closing = true;
    xs_check_pml();
    xs_finish_sends();
    opal_progress_unregister(xs_progress);
    opal_progress_unregister(xs_check_pml);
    GO(xs_go_close());
    xs_remote_close();
    xs_endpoints_close();
    xs_frags_close();
    OBJ_DESTRUCT(&xs.lock);
    return OPAL_SUCCESS;
}

static bool start(void)
{
    xs_opened opened = {0};
    if (!GO(xs_go_open(OPAL_PROC_MY_NAME.jobid, OPAL_PROC_MY_NAME.vpid, xs_asked_for(), &opened))) {
        return false;
    }
    xs.signals = opened.signals;
    int rc;
    OPAL_MODEX_SEND(rc, XS_MODEX_GLOBAL, &mca_btl_xensock_component.btl_version, opened.record, opened.record_size);
    free(opened.record);
    if (rc != OPAL_SUCCESS) {
        fprintf(stderr, "xensock: Open MPI did not take this rank's address record: %s\n", opal_strerror(rc));
        GO(xs_go_close());
    }
    return rc == OPAL_SUCCESS;
}

static mca_btl_base_module_t **init(int *count, bool progress_threads, bool mpi_threads)
{
    *count = 0;
    for (size_t i = 0; i < parameter_count; i++) {
        GO(xs_go_set(i, values[i]));
    }
    /* Going on without xensock would hide a mistyped limit behind another BTL. */
    xs_settings settings = {0};
    if (!GO(xs_go_configure(&settings))) {
        exit(EXIT_FAILURE);
    }
    mca_btl_base_module_t **modules = calloc(XS_MODULES + 1, sizeof *modules);
    if (modules == NULL || !start()) {
        if (xs_asked_for()) {
            exit(EXIT_FAILURE);
        }
        free(modules);
        return NULL;
    }

    OBJ_CONSTRUCT(&xs.lock, opal_mutex_t);
    xs_endpoints_open();
    xs_frags_open(&settings);
    xs_remote_open(&settings);
    opal_progress_register_lp(xs_check_pml);
    for (int i = 0; i < XS_MODULES; i++) {
        xs.modules[i] = (mca_btl_base_module_t){
            .btl_component = &mca_btl_xensock_component,
            .btl_eager_limit = settings.eager_limit,
            .btl_rndv_eager_limit = settings.rndv_eager_limit,
            .btl_max_send_size = i == XS_ANYWHERE ? settings.max_send_size_on_tcp : settings.max_send_size,
            .btl_exclusivity = settings.exclusivity[i],
            /* These count only where another BTL bids the same: vader's and tcp's. */
            .btl_latency = i == XS_SHARED_MEMORY ? 1 : 100,
            .btl_bandwidth = i == XS_SHARED_MEMORY ? 10000 : 100,
            .btl_flags = MCA_BTL_FLAGS_SEND,
            .btl_add_procs = xs_add_procs,
            .btl_del_procs = xs_del_procs,
            .btl_finalize = finalize,
            .btl_alloc = xs_alloc,
            .btl_free = xs_free,
            .btl_prepare_src = xs_prepare_src,
            .btl_send = xs_send,
            .btl_sendi = xs_sendi,
            .btl_dump = mca_btl_base_dump,
            .btl_register_error = register_error,
        };
        xs_add_put_and_get(&xs.modules[i], &settings);
        modules[i] = &xs.modules[i];
    }
    xs_one_sided_open(&settings);
    xs_one_sided.btl_finalize = finalize;
    modules[XS_MODULES] = &xs_one_sided;
    *count = XS_MODULES + 1;
    return modules;
}

mca_btl_base_component_t mca_btl_xensock_component = {
    .btl_version = {MCA_BTL_DEFAULT_VERSION("xensock"), .mca_register_component_params = register_parameters},
    .btl_init = init,
    .btl_progress = xs_progress,
};
