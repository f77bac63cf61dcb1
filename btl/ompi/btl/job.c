/* Works out whether the job has asked for xensock, and which other BTLs it has. */
#include "job.h"

#include "ompi/proc/proc.h"

struct xs_job xs_job;

static bool is_other_btl(const char *name)
{
    return strcmp(name, "self") != 0 && strcmp(name, "xensock") != 0;
}

static bool is_within_machine(const char *name)
{
    return strcmp(name, XS_SHARED_MEMORY_BTL) == 0 || strcmp(name, "smcuda") == 0;
}

static void find_other_btls(void)
{
    mca_base_component_list_item_t *item;
    OPAL_LIST_FOREACH(item, &opal_btl_base_framework.framework_components, mca_base_component_list_item_t) {
        const char *name = item->cli_component->mca_component_name;
        xs_job.has_tcp |= strcmp(name, "tcp") == 0;
        xs_job.has_shared_memory |= strcmp(name, XS_SHARED_MEMORY_BTL) == 0;
        xs_job.has_others |= is_other_btl(name);
        /* An RDMA network's BTL takes windows even where it has lost the peer. Open MPI skips one that has no init. */
        const bool is_rdma_network = is_other_btl(name) && !is_within_machine(name) && strcmp(name, "tcp") != 0;
        if (xs_job.required && is_rdma_network) {
            ((mca_btl_base_component_t *) item->cli_component)->btl_init = NULL;
        }
    }
}

void xs_job_open(void)
{
    xs_job = (struct xs_job){
        .ranks = (uint32_t) ompi_proc_world_size(),
        .local_ranks = (uint32_t) opal_process_info.num_local_peers + 1,
        .required = xs_mca_is_on("require_shm"),
        .reports = xs_mca_is_on("report"),
    };
    xs_mca_value selection = xs_mca_selection("opal", "btl");
    xs_job.named = xs_is_list(selection.text) && xs_selects(selection.text, "xensock");
    xs_job.named_by_user = xs_job.named && !xs_is_site_default("btl", selection);
    free(selection.text);
    find_other_btls();
}

bool xs_is_optional(void)
{
    const bool shared_memory_suffices = xs_job.has_shared_memory && xs_job.local_ranks >= xs_job.ranks;
    return !xs_job.named_by_user && !xs_job.required && (xs_job.has_tcp || shared_memory_suffices);
}

/* A site that lists xensock, and not Open MPI's own shared memory, wants it within a machine too. */
bool xs_is_needless(void)
{
    return xs_is_optional() && xs_job.local_ranks >= xs_job.ranks && (xs_job.has_shared_memory || !xs_job.named);
}

mca_btl_base_selected_module_t *xs_best_other_btl(xs_reach reach)
{
    mca_btl_base_selected_module_t *other, *highest = NULL;
    OPAL_LIST_FOREACH(other, &mca_btl_base_modules_initialized, mca_btl_base_selected_module_t) {
        const char *name = other->btl_component->btl_version.mca_component_name;
        bool sends_to_others = (other->btl_module->btl_flags & MCA_BTL_FLAGS_SEND) && is_other_btl(name);
        bool bids_more = highest == NULL || other->btl_module->btl_exclusivity > highest->btl_module->btl_exclusivity;
        if (sends_to_others && is_within_machine(name) == (reach == XS_WITHIN_MACHINE) && bids_more) {
            highest = other;
        }
    }
    return highest;
}
