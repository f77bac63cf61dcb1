/* Only the ob1 PML sends through BTLs, and Open MPI may prefer another. It opens the
 * BTLs first, which leaves time to change its mind. */
#include "job.h"

#include "ompi_config.h"

#include "ompi/mca/osc/base/base.h"
#include "ompi/mca/pml/base/base.h"
#include "opal/runtime/opal_progress.h"

/* All that Open MPI would choose by itself, but for ob1. To name ob1 instead would lose those that only watch it. */
#define OTHER_PMLS "ucx,cm,yalla"

/* A framework reads its selection when it is registered. The variable is put back at once,
 * or programs that this one starts would take it for the user's. */
static void select_components(mca_base_framework_t *framework, const char *selection)
{
    char variable[64];
    snprintf(variable, sizeof variable, "OMPI_MCA_%s", framework->framework_name);
    const char *inherited = getenv(variable);
    char *before = inherited != NULL ? xs_must(strdup(inherited)) : NULL;
    setenv(variable, selection, true);
    mca_base_framework_register(framework, MCA_BASE_REGISTER_DEFAULT);
    framework->framework_refcnt--; /* the reference is for whoever opens it */
    if (before != NULL) {
        setenv(variable, before, true);
    } else {
        unsetenv(variable);
    }
    free(before);
    /* MPI_T may have registered it earlier. */
    int index = mca_base_var_find(framework->framework_project, framework->framework_name, NULL, NULL);
    mca_base_var_set_value(index, selection, strlen(selection) + 1, MCA_BASE_VAR_SOURCE_SET, NULL);
}

/* Excludes components, besides those that the present selection excludes. */
static void exclude(mca_base_framework_t *framework, const char *present, const char *components)
{
    bool keeps = present != NULL && present[0] == '^' && xs_selects(present, "ob1");
    char *selection = NULL;
    xs_must(asprintf(&selection, "%s%s%s", keeps ? present : "^", keeps ? "," : "", components) > 0 ? selection : NULL);
    select_components(framework, selection);
    free(selection);
}

/* Of a list, Open MPI takes only the first. */
static bool allows_ob1(const char *selection)
{
    return xs_is_list(selection) ? strncmp(selection, "ob1", strlen("ob1")) == 0 : xs_selects(selection, "ob1");
}

static void prefer_ob1(void)
{
    xs_mca_value pml = xs_mca_read((xs_mca_name){"ompi", "pml", NULL, NULL}, MCA_BASE_VAR_TYPE_STRING);
    bool is_fixed = pml.source == MCA_BASE_VAR_SOURCE_OVERRIDE;
    if (allows_ob1(pml.text)) {
        if (!xs_is_list(pml.text) && !is_fixed) {
            exclude(&ompi_pml_base_framework, pml.text, OTHER_PMLS);
        }
    } else if (!is_fixed && xs_is_sites_setting("pml", pml)) {
        exclude(&ompi_pml_base_framework, pml.text, OTHER_PMLS);
    } else if (xs_job.required) {
        xs_end_job("ending the job, as require_shm is set: pml is set to \"%s\", which bypasses every BTL (%s)", pml.text,
                   is_fixed ? "that is fixed in openmpi-mca-params-override.conf" : "use --mca pml ob1");
    }
    free(pml.text);
}

/* A window that xensock does not serve goes to another component, and those of UCX and Portals would take it to the network. */
static void keep_windows_off_networks(void)
{
    xs_mca_value osc = xs_mca_read((xs_mca_name){"ompi", "osc", NULL, NULL}, MCA_BASE_VAR_TYPE_STRING);
    if (!xs_is_list(osc.text) && osc.source != MCA_BASE_VAR_SOURCE_OVERRIDE) {
        exclude(&ompi_osc_base_framework, osc.text, "ucx,portals4");
    }
    free(osc.text);
}

/* Any other name is ob1, or that of a wrapper around it. */
bool xs_pml_uses_btls(void)
{
    return !xs_selects(OTHER_PMLS, mca_pml_base_selected_component.pmlm_version.mca_component_name);
}

static bool awaits_choice;

/* The choice is made after the BTLs have started, if they start at all. So this runs
 * as a progress function until it has seen it. */
static int check_choice(void)
{
    const char *pml = mca_pml_base_selected_component.pmlm_version.mca_component_name;
    if (pml[0] == '\0' || !__atomic_exchange_n(&awaits_choice, false, __ATOMIC_RELAXED)) {
        return 0;
    }
    opal_progress_unregister(check_choice);
    if (xs_pml_uses_btls()) {
        xs_check_osc_is_installed();
        return 0;
    }
    if (xs_job.required) {
        xs_end_job("ending the job, as require_shm is set: Open MPI chose the %s PML, which bypasses every BTL; add --mca pml ob1", pml);
    }
    if (OPAL_PROC_MY_NAME.vpid == 0) {
        xs_say("not in use: Open MPI chose the %s PML, which bypasses every BTL; add --mca pml ob1", pml);
    }
    return 0;
}

void xs_pml_open(void)
{
    if (xs_job.named_by_user || xs_job.required) {
        prefer_ob1();
    }
    if (xs_job.required) {
        keep_windows_off_networks();
    }
    awaits_choice = xs_job.named || xs_job.required || xs_job.reports;
    if (awaits_choice) {
        opal_progress_register(check_choice);
    }
}

void xs_pml_close(void)
{
    check_choice();
    if (awaits_choice) {
        opal_progress_unregister(check_choice);
    }
}
