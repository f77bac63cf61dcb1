/* Peers that go to another BTL. A job hears of them if it has asked for xensock, and of each if it asks for the report. */
#include "job.h"

#include "opal/util/argv.h"

static opal_mutex_t lock = OPAL_MUTEX_STATIC_INIT;
static char **lines; /* of the report */
static int line_count;
static bool warned;

static const char *name_of(const mca_btl_base_selected_module_t *other)
{
    return other->btl_component->btl_version.mca_component_name;
}

void xs_check_other_bids(void)
{
    const mca_btl_base_selected_module_t *network = xs_job.required ? xs_highest_bidder(XS_BETWEEN_MACHINES) : NULL;
    const uint32_t own = xs_btl.modules[XS_FAR].btl_exclusivity;
    if (network != NULL && network->btl_module->btl_exclusivity >= own) {
        xs_end_job("ending the job, as require_shm is set: the %s BTL bids %u for peers, and xensock only %u (raise "
                   XS_PREFIX "exclusivity)", name_of(network), network->btl_module->btl_exclusivity, own);
    }
}

static void note(opal_proc_t *proc, const char *why, bool is_trouble)
{
    const xs_description peer = xs_describe(proc);
    char *line = NULL;
    OPAL_THREAD_LOCK(&lock);
    if (is_trouble && !xs_is_optional() && !warned) {
        warned = true;
        xs_say("%s %s%s: %s", xs_job.has_others ? "leaving" : "cannot reach", peer.text, xs_job.has_others ? " to another BTL" : "", why);
    }
    if (xs_job.reports && asprintf(&line, "peer %s: path=other why=\"%s\"", peer.text, why) > 0) {
        opal_argv_append(&line_count, &lines, line);
        free(line);
    }
    OPAL_THREAD_UNLOCK(&lock);
}

void xs_note_absent(opal_proc_t *proc, const char *why)
{
    if (xs_job.required) {
        xs_refuse_peer(proc, why);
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
    const bool is_local = OPAL_PROC_ON_LOCAL_NODE(proc->proc_flags) && proc->proc_name.jobid == OPAL_PROC_MY_NAME.jobid;
    const mca_btl_base_selected_module_t *local = is_local ? xs_highest_bidder(XS_WITHIN_MACHINE) : NULL;
    const mca_btl_base_selected_module_t *network = xs_highest_bidder(XS_BETWEEN_MACHINES);
    char why[sizeof(xs_reason) + 128];
    bool is_trouble = false;
    if (local != NULL && local->btl_module->btl_exclusivity > own) {
        snprintf(why, sizeof why, "the two are on one machine, where the %s BTL bids %u, and xensock %u", name_of(local),
                 local->btl_module->btl_exclusivity, own);
    } else if (endpoint->peer->near && network != NULL) {
        snprintf(why, sizeof why, "the %s BTL bids %u, and xensock only %u (raise " XS_PREFIX "exclusivity)", name_of(network),
                 network->btl_module->btl_exclusivity, own);
    } else {
        xs_reason far;
        is_trouble = xs_why_far(&far);
        snprintf(why, sizeof why, "%s", far.text);
    }
    note(proc, why, is_trouble);
}

void xs_report_bypassed(void)
{
    for (int i = 0; i < line_count; i++) {
        xs_say("%s", lines[i]);
    }
    opal_argv_free(lines);
    lines = NULL;
    line_count = 0;
}
