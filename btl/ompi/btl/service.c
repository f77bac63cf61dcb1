/* Fills in the table that the BTL lends to the osc and coll components: see common/service.h. */
#include "job.h"

#include "ompi/mca/bml/base/base.h"
#include "opal/mca/base/mca_base_var_group.h"

static xs_peer *peer_of(opal_proc_t *proc)
{
    xs_endpoint *endpoint = xs_endpoint_of_proc(proc);
    return endpoint->module != NULL ? xs_peer_of(endpoint) : NULL;
}

static void add_proc(opal_proc_t *proc)
{
    mca_bml_base_get_endpoint((ompi_proc_t *) proc);
}

static bool carries(opal_proc_t *proc)
{
    add_proc(proc);
    mca_btl_base_module_t *module = xs_endpoint_of_proc(proc)->module;
    return module != NULL && xs_sends_to(module, proc);
}

static void fail(xs_peer *peer)
{
    xs_fail(xs_endpoint_of_peer(peer));
}

static void (*when_open)(void);

static void call_when_open(void (*function)(void))
{
    when_open = function;
    if (function != NULL && mca_btl_xensock_service.is_open) {
        function();
    }
}

__attribute__((flatten))
static bool try_send(xs_peer *peer, const xs_message *message)
{
    return xs_try_send(peer, message);
}

xs_service mca_btl_xensock_service = {
    .build = XS_BUILD,
    .call_when_open = call_when_open,
    .is_under_pml = xs_pml_uses_btls,
    .peer_of = peer_of,
    .fetch_published = xs_fetch_published,
    .fetch_from_any = xs_fetch_from_any,
    .add_proc = add_proc,
    .carries = carries,
    .fail = fail,
    .log = xs_log,
    .attach = xs_attach,
    .send = xs_send,
    .try_send = try_send,
    .poll_peer = xs_poll_peer,
    .is_on_ring = xs_is_on_ring,
    .helper_resume = xs_helper_resume,
    .helper_pause = xs_helper_pause,
    .urge = xs_urge,
    .is_gone = xs_is_gone,
    .area_offer = xs_area_offer,
    .area_map = xs_area_map,
    .area_check = xs_area_check,
    .area_make_private = xs_area_make_private,
    .area_close = xs_area_close,
    .begin_wait = xs_begin_wait,
    .end_wait = xs_end_wait,
};

void xs_check_osc_is_installed(void)
{
    xs_mca_value selection = xs_mca_selection("ompi", "osc");
    const bool is_wanted = mca_btl_xensock_service.is_open && xs_selects(selection.text, "xensock");
    if (is_wanted && mca_base_var_group_find("ompi", "osc", "xensock") < 0 && xs_is_first_rank_here()) {
        xs_log("windows may fail, as Open MPI has not loaded mca_osc_xensock.so (install it beside mca_btl_xensock.so)");
    }
    free(selection.text);
}

/* The other BTL may not have started yet, so this reads its parameter. */
static bool outbids(const char *btl, const xs_limits *limits)
{
    const unsigned *bid = NULL;
    const int index = mca_base_var_find("opal", "btl", btl, "exclusivity");
    if (index >= 0) {
        mca_base_var_get_value(index, &bid, NULL, NULL);
    }
    return bid == NULL || limits->near_exclusivity > *bid;
}

void xs_service_open(const xs_self *self)
{
    const xs_limits *limits = &self->limits;
    xs_service *service = &mca_btl_xensock_service;
    service->is_open = true;
    service->limits = *limits;
    service->gate = xs_library_gate();
    service->is_asked_for = xs_job.named_by_user || xs_job.required;
    service->has_other_btls = xs_job.has_others;
    service->reports = xs_job.reports;
    service->host = self->host;
    service->carries_other_guests = !xs_job.has_tcp || outbids("tcp", limits);
    service->carries_own_guest =
        service->carries_other_guests && (!xs_job.has_shared_memory || outbids(XS_SHARED_MEMORY_BTL, limits));
    if (when_open != NULL) {
        when_open();
    }
}
