/* Reports that Open MPI has not loaded the BTL, if the job has set require_shm or report.
 * The BTL cannot do that itself, but a hook component is in every job. */
#include "ompi_config.h"

#include <stdlib.h>

#include "ompi/mca/hook/hook.h"
#include "opal/runtime/opal_progress.h"

#include "btl/ompi/common/mca.h"
#include "xensock/print.h"

static bool checked;

static void check_btl(void)
{
    const bool was_checked = __atomic_exchange_n(&checked, true, __ATOMIC_RELAXED);
    if (was_checked || mca_base_var_find("opal", "btl", "xensock", "require_shm") >= 0) {
        return;
    }
    bool required = xs_mca_is_on("require_shm");
    if (!required && !(xs_mca_is_on("report") && xs_is_first_rank_here())) {
        return;
    }
    xs_mca_value selection = xs_mca_selection("opal", "btl");
    const char *outcome = required ? "ending the job, as require_shm is set" : "standing aside";
    if (!xs_selects(selection.text, "xensock")) {
        xs_print("xensock: %s: btl is set to \"%s\", which leaves xensock out (use --mca btl xensock,self)\n",
                 outcome, selection.text);
    } else {
        xs_print("xensock: %s: Open MPI has not loaded mca_btl_xensock.so (\"xsctl doctor\" says why)\n", outcome);
    }
    free(selection.text);
    if (required) {
        exit(EXIT_FAILURE);
    }
}

static void after_init(int argc, char **argv, int requested, int *provided)
{
    check_btl();
}

/* MPI_Session_init calls no hook, but no message moves without progress. */
static int at_first_progress(void)
{
    bool btls_are_loaded = mca_base_var_find("opal", "btl", NULL, NULL) >= 0;
    if (btls_are_loaded) {
        opal_progress_unregister(at_first_progress);
        check_btl();
    }
    return 0;
}

/* Version 4.1 has no sessions, and opens this before it has set up progress. */
static int open_component(void)
{
    return OMPI_MAJOR_VERSION >= 5 ? opal_progress_register(at_first_progress) : OPAL_SUCCESS;
}

__attribute__((visibility("default"))) ompi_hook_base_component_1_0_0_t mca_hook_xensock_component = {
    .hookm_version = {OMPI_HOOK_BASE_VERSION_1_0_0, .mca_component_name = "xensock", .mca_open_component = open_component},
    .hookm_mpi_init_bottom = after_init,
};
