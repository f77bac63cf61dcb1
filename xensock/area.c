/* Areas. Go gets and gives up their pages, and watches their health. This replaces their mappings, and tells the clients. */
#include "engine.h"

#include "alloc.h"
#include "relocate.h"

typedef struct {
    xs_area public; /* it comes first, so that a pointer to it is one to the whole */
    xs_shared_area shared;
    bool is_private;
} held_area;

/* How many areas are not private. Any thread changes it, with atomics. */
static size_t shared_count;

/* The helper has had a reminder, which clients that do not use it have yet to get. The thread that runs progress owns this. */
static bool is_owed_to_caller;

static xs_area *hold(const xs_shared_area *shared, size_t size)
{
    held_area *area = xs_check_alloc(malloc(sizeof *area));
    *area = (held_area){.public = {.start = shared->pages, .size = size}, .shared = *shared};
    __atomic_add_fetch(&shared_count, 1, __ATOMIC_RELAXED);
    return &area->public;
}

xs_area *xs_area_offer(size_t size, xs_peer *const *peers, size_t peer_count, xs_area_ticket *ticket, xs_reason *why)
{
    *ticket = (xs_area_ticket){0};
    if (!xs_can_relocate(why)) {
        return NULL;
    }
    uintptr_t *handles = xs_check_alloc(calloc(peer_count + 1, sizeof *handles));
    for (size_t i = 0; i < peer_count; i++) {
        handles[i] = xs_link_of(peers[i])->handle;
    }
    xs_shared_area shared = {0};
    const bool is_offered = GO(area_offer, size, handles, peer_count, ticket, &shared, why);
    free(handles);
    return is_offered ? hold(&shared, size) : NULL;
}

xs_area *xs_area_map(const xs_peer *owner, const xs_area_ticket *ticket, size_t size, xs_reason *why)
{
    /* Go gets a copy, since cgo has no const. */
    xs_area_ticket copy = *ticket;
    xs_shared_area shared = {0};
    const bool is_mapped = GO(area_map, xs_link_of(owner)->handle, &copy, size, &shared, why);
    return is_mapped ? hold(&shared, size) : NULL;
}

xs_area_health xs_area_check(const xs_area *public, xs_reason *why)
{
    const held_area *area = (const held_area *) public;
    return area->is_private ? XS_AREA_FIT : GO(area_check, area->shared.handle, why);
}

bool xs_area_make_private(xs_area *public, xs_reason *why)
{
    held_area *area = (held_area *) public;
    const xs_shared_area *shared = &area->shared;
    if (area->is_private) {
        return true;
    }
    if (!xs_relocate(shared->mapping, shared->mapping_size, shared->pages, shared->pages_size, why)) {
        return false;
    }
    area->is_private = true;
    __atomic_sub_fetch(&shared_count, 1, __ATOMIC_RELAXED);
    GO(area_release, shared->handle);
    return true;
}

void xs_area_close(xs_area *public)
{
    held_area *area = (held_area *) public;
    if (!area->is_private) {
        __atomic_sub_fetch(&shared_count, 1, __ATOMIC_RELAXED);
    }
    GO(area_close, area->shared.handle);
    free(area);
}

void xs_remind_of_areas(void)
{
    if (__atomic_load_n(&shared_count, __ATOMIC_RELAXED) == 0) {
        is_owed_to_caller = false;
        return;
    }
    const bool is_due = GO(areas_due) || (is_owed_to_caller && !xs_engine.helping);
    if (is_due) {
        is_owed_to_caller = false;
        for (const xs_client *client = xs_engine.clients; client != NULL; client = client->next) {
            if (client->check_areas != NULL && xs_engine.helping && !client->uses_helper) {
                is_owed_to_caller = true;
            } else if (client->check_areas != NULL) {
                client->check_areas();
            }
        }
    }
    if (is_owed_to_caller) {
        /* The caller's next xs_progress then comes here. */
        __atomic_store_n(&xs_engine.signals->arrivals, 1, __ATOMIC_RELAXED);
    }
}
