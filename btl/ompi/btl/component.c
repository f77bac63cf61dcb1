/* The component's life. Open MPI registers it in every job, and in ompi_info. It opens it
 * in every job, and calls init unless the PML has no use for BTLs. */
#include "job.h"

#include "opal/util/error.h"

static bool is_unusable; /* it is in the wrong Open MPI, or libxensock-go.so is missing */

/* In an Open MPI that the component was not built for, only the parameters may safely be used. */
static int register_component(void)
{
    xs_reason why;
    is_unusable = !xs_built_for_this_open_mpi(&why) || !xs_is_installed(&why);
    if (!is_unusable) {
        return xs_register_parameters();
    }
    bool required = xs_mca_is_on("require_shm");
    if (required || xs_is_first_rank_here()) {
        xs_print("xensock: not loaded: %s\n", why.text);
    }
    return required ? OPAL_SUCCESS : OPAL_ERR_NOT_AVAILABLE;
}

static int open_component(void)
{
    if (is_unusable) {
        fputs("xensock: ending the job, as require_shm is set\n", stderr);
        exit(EXIT_FAILURE);
    }
    xs_job_open();
    xs_warn_of_misspelt_parameters();
    xs_read_tcp_parameters();
    xs_pml_open();
    mca_btl_xensock_service.is_loaded = true;
    return OPAL_SUCCESS;
}

static int close_component(void)
{
    mca_btl_xensock_service.is_loaded = false;
    xs_pml_close();
    return OPAL_SUCCESS;
}

/* Leaves the job to other BTLs. An empty list keeps the component open, where NULL would close it. */
static mca_btl_base_module_t **stand_aside(const char *why)
{
    if (xs_job.required) {
        xs_abort_init(XS_ENDING_FOR_SHM "%s", why);
    }
    if (!xs_job.has_others) {
        xs_abort_init("ending the job, as it has no other BTL: %s", why);
    }
    if (xs_job.reports || !xs_is_optional()) {
        xs_log("standing aside: %s", why);
    }
    xs_publish_absence(why);
    return xs_check_alloc(calloc(1, sizeof(mca_btl_base_module_t *)));
}

static mca_btl_base_module_t **init(int *count, bool progress_threads, bool mpi_threads)
{
    *count = 0;
    if (xs_is_needless()) {
        return stand_aside("its job is on one machine, and does not name xensock in --mca btl");
    }
    xs_self self;
    xs_reason why;
    xs_open_result result = xs_open_library(&self, &why);
    if (result == XS_BAD_SETTING) {
        /* Going on without xensock would hide a mistyped limit behind another BTL. */
        xs_abort_init("%s", why.text);
    }
    if (result == XS_OPENED) {
        int rc = xs_publish(self.record, self.record_size);
        if (rc == OPAL_SUCCESS) {
            return xs_modules_open(&self, count);
        }
        xs_close();
        xs_set_reason(&why, "Open MPI did not take this rank's address record: %s", opal_strerror(rc));
    }
    return stand_aside(why.text);
}

mca_btl_base_component_t mca_btl_xensock_component = {
    .btl_version = {MCA_BTL_DEFAULT_VERSION("xensock"), .mca_register_component_params = register_component,
                    .mca_open_component = open_component, .mca_close_component = close_component},
    .btl_init = init,
    .btl_progress = xs_btl_progress,
};
