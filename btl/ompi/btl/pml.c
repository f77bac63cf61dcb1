/* Steers Open MPI to the ob1 PML, the only one that sends through BTLs. Open MPI opens
 * the BTLs before it chooses a PML, which leaves time for that. */
#include "job.h"

#include "ompi/mca/osc/base/base.h"
#include "ompi/mca/pml/base/base.h"
#include "opal/runtime/opal_progress.h"

/* The other PMLs that Open MPI would choose by itself. Naming ob1 instead would lose those that only monitor it. */
#define OTHER_PMLS "ucx,cm,yalla"

/* A framework reads its selection when it is registered. The variable is put back at once,
 * or programs that this one starts would take it for the user's. */
static void select_components(mca_base_framework_t *framework, const char *selection)
{
    char variable[64];
    snprintf(variable, sizeof variable, "OMPI_MCA_%s", framework->framework_name);
    const char *inherited = getenv(variable);
    char *before = inherited != NULL ? xs_check_alloc(strdup(inherited)) : NULL;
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
    char *selection = keeps ? xs_format("%s,%s", present, components) : xs_format("^%s", components);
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
    xs_mca_value pml = xs_mca_selection("ompi", "pml");
    bool is_fixed = pml.source == MCA_BASE_VAR_SOURCE_OVERRIDE;
    /* A list that starts with ob1 needs no change. A setting that rules ob1 out is changed only if it is the site's. */
    bool is_allowed = allows_ob1(pml.text);
    bool must_change = is_allowed ? !xs_is_list(pml.text) : xs_is_site_default("pml", pml);
    if (must_change && !is_fixed) {
        exclude(&ompi_pml_base_framework, pml.text, OTHER_PMLS);
    } else if (!is_allowed && xs_job.required) {
        xs_abort_init(XS_ENDING_FOR_SHM "pml is set to \"%s\", which bypasses every BTL (%s)", pml.text,
                      is_fixed ? "that is fixed in openmpi-mca-params-override.conf" : "use --mca pml ob1");
    }
    free(pml.text);
}

/* Keeps the UCX and Portals components from taking to the network a window that xensock does not serve. */
static void keep_windows_off_networks(void)
{
    xs_mca_value osc = xs_mca_selection("ompi", "osc");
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
    if (pml[0] == '\0') {
        return 0;
    }
    const bool is_first_to_see = __atomic_exchange_n(&awaits_choice, false, __ATOMIC_RELAXED);
    if (!is_first_to_see) {
        return 0;
    }
    opal_progress_unregister(check_choice);
    if (xs_pml_uses_btls()) {
        xs_check_osc_is_installed();
    } else if (xs_job.required) {
        xs_abort_init(XS_ENDING_FOR_SHM "Open MPI chose the %s PML, which bypasses every BTL; add --mca pml ob1", pml);
    } else if (OPAL_PROC_MY_NAME.vpid == 0) {
        xs_log("not in use: Open MPI chose the %s PML, which bypasses every BTL; add --mca pml ob1", pml);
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
