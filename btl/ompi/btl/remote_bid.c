/* Whether windows may use xensock. A module that reaches every rank would get
 * windows that something better serves without it. All ranks must come to the
 * same answer, so it follows from the job's parameters, not from where ranks are. */
#include "job.h"
#include "remote.h"

#include "ompi_config.h"

#include "ompi/mca/hook/base/base.h"
#include "opal/mca/base/mca_base_var_group.h"
#include "opal/mca/btl/base/base.h"

bool xs_has_self_btl(void)
{
    return mca_base_var_group_find("opal", "btl", "self") >= 0;
}

#if BTL_VERSION == 310

static bool has_osc(const char *name)
{
    return mca_base_var_group_find("ompi", "osc", name) >= 0;
}

static bool network_has_atomics(void)
{
    mca_btl_base_selected_module_t *other;
    OPAL_LIST_FOREACH(other, &mca_btl_base_modules_initialized, mca_btl_base_selected_module_t) {
        bool vader = strcmp(other->btl_component->btl_version.mca_component_name, "vader") == 0;
        if (!vader && other->btl_module != &xs_one_sided && other->btl_module->btl_flags & MCA_BTL_FLAGS_ATOMIC_FOPS) {
            return true;
        }
    }
    return false;
}

/* osc/rdma outranks osc/sm's 100 by one, and with this module would take all of its
 * windows. That vader is there cannot count: a job's only rank in a guest lacks it. */
static void give_way_to_osc_sm(void)
{
    unsigned int *priority;
    mca_base_var_source_t source;
    int index = mca_base_var_find("ompi", "osc", "rdma", "priority");
    if (mca_base_var_get_value(index, &priority, &source, NULL) == OPAL_SUCCESS && source == MCA_BASE_VAR_SOURCE_DEFAULT) {
        *priority = 99;
    }
}

/* osc/rdma also outranks the components for real networks, and pt2pt, which gives each peer's own BTL its share. */
static bool is_wanted(void)
{
    if (network_has_atomics() || has_osc("ucx") || has_osc("portals4") || (has_osc("pt2pt") && !xs_job.named)) {
        return false;
    }
    give_way_to_osc_sm();
    xs_repair_osc_rdma();
    return true;
}

#else

/* Without this module, osc/rdma sends its own requests through each peer's own BTL, xensock included. */
static bool is_wanted(void)
{
    return xs_job.named && !xs_job.has_others;
}

#endif

/* ob1 would then send messages through this module. */
static bool ob1_takes_any_module(void)
{
    const bool *value;
    int index = mca_base_var_find("ompi", "pml", "ob1", "use_all_rdma");
    return mca_base_var_get_value(index, &value, NULL, NULL) == OPAL_SUCCESS && *value;
}

/* The first call is in MPI_Init, once Open MPI has opened all its components. */
bool xs_bids_for_windows(void)
{
    static bool decided, bids;
    if (!decided) {
        bids = !ob1_takes_any_module() && is_wanted();
        decided = true;
    }
    return bids;
}

static void decide(int argc, char **argv, int requested, int *provided)
{
    xs_bids_for_windows();
}

/* To bid changes which component Open MPI prefers, and ranks that disagree on that wait for each other for ever. */
void xs_choose_windows_as_others_do(void)
{
    static ompi_hook_base_component_t at_end_of_init = {.hookm_mpi_init_bottom = decide};
    if (BTL_VERSION == 310) {
        ompi_hook_base_register_callbacks(&at_end_of_init);
    }
}
