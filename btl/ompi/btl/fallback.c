/* Explains why a peer goes to another BTL. A job that has asked for xensock gets one warning,
 * and one that has asked for the report gets a line for each such peer. */
#include "job.h"

#include "opal/util/argv.h"

static opal_mutex_t lock = OPAL_MUTEX_STATIC_INIT; /* guards the other two */
static char **lines;                               /* of the report */
static bool warned;

static const char *name_of(const mca_btl_base_selected_module_t *other)
{
    return other->btl_component->btl_version.mca_component_name;
}

void xs_check_exclusivity(void)
{
    const mca_btl_base_selected_module_t *network = xs_job.required ? xs_best_other_btl(XS_BETWEEN_MACHINES) : NULL;
    const uint32_t own = xs_component.modules[XS_FAR].btl_exclusivity;
    if (network != NULL && network->btl_module->btl_exclusivity >= own) {
        xs_abort_init(XS_ENDING_FOR_SHM "the %s BTL bids %u for peers, and xensock only %u (raise "
                      XS_PREFIX "exclusivity)", name_of(network), network->btl_module->btl_exclusivity, own);
    }
}

static void note(opal_proc_t *proc, const char *why, bool is_trouble)
{
    const xs_description peer = xs_describe(proc);
    OPAL_THREAD_LOCK(&lock);
    if (is_trouble && !xs_is_optional() && !warned) {
        warned = true;
        xs_log(xs_job.has_others ? "leaving %s to another BTL: %s" : "cannot reach %s: %s", peer.text, why);
    }
    if (xs_job.reports) {
        char *line = xs_format("peer %s: path=other why=\"%s\"", peer.text, why);
        opal_argv_append_nosize(&lines, line);
        free(line);
    }
    OPAL_THREAD_UNLOCK(&lock);
}

void xs_note_absent(opal_proc_t *proc, const char *why)
{
    if (xs_job.required) {
        xs_fail_unshared(proc, why);
    }
    if (!xs_is_optional() || xs_job.reports) {
        note(proc, why, true);
    }
}

void xs_note_outbid(opal_proc_t *proc, const xs_endpoint *endpoint)
{
    if (xs_is_optional() && !xs_job.reports) {
        return;
    }
    const uint32_t own = endpoint->module->btl_exclusivity;
    const bool is_same_job = proc->proc_name.jobid == OPAL_PROC_MY_NAME.jobid;
    const bool is_local = is_same_job && OPAL_PROC_ON_LOCAL_NODE(proc->proc_flags);
    const mca_btl_base_selected_module_t *local = is_local ? xs_best_other_btl(XS_WITHIN_MACHINE) : NULL;
    const mca_btl_base_selected_module_t *network = xs_best_other_btl(XS_BETWEEN_MACHINES);
    xs_reason why;
    bool is_trouble = false;
    if (local != NULL && local->btl_module->btl_exclusivity > own) {
        xs_set_reason(&why, "the two are on one machine, where the %s BTL bids %u, and xensock %u",
                      name_of(local), local->btl_module->btl_exclusivity, own);
    } else if (endpoint->module == &xs_component.modules[XS_NEAR] && network != NULL) {
        xs_set_reason(&why, "the %s BTL bids %u, and xensock only %u (raise " XS_PREFIX "exclusivity)",
                      name_of(network), network->btl_module->btl_exclusivity, own);
    } else {
        is_trouble = xs_why_far(&why);
    }
    note(proc, why.text, is_trouble);
}

void xs_report_fallbacks(void)
{
    OPAL_THREAD_LOCK(&lock);
    for (int i = 0; i < opal_argv_count(lines); i++) {
        xs_log("%s", lines[i]);
    }
    opal_argv_free(lines);
    lines = NULL;
    OPAL_THREAD_UNLOCK(&lock);
}
