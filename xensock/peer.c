/* Links: made by xs_add_peer, or when a peer calls first. */
#include "engine.h"

#include "must.h"

/* By Go's number for each. A number that Go has given out, but not yet to this file, has NULL. */
static xs_link **links;
static size_t link_capacity;

static void make_room_for(size_t number)
{
    if (number < link_capacity) {
        return;
    }
    size_t capacity = 2 * (number + 1);
    links = xs_must(realloc(links, capacity * sizeof *links));
    memset(links + link_capacity, 0, (capacity - link_capacity) * sizeof *links);
    link_capacity = capacity;
}

/* Returns the one link for what Go has described, and makes it if need be. */
static xs_link *find_or_make(const xs_described *described)
{
    const xs_hold hold = xs_lock();
    make_room_for(described->number);
    xs_link *link = links[described->number];
    if (link == NULL) {
        link = xs_must(malloc(sizeof *link));
        *link = (xs_link){.peer = described->peer, .port = described->port, .handle = described->handle};
        xs_mark_defined(link->port, sizeof *link->port);
        links[described->number] = link;
    }
    xs_unlock(hold);
    return link;
}

xs_peer *xs_add_peer(const void *record, size_t size, const char *description, xs_reason *why)
{
    xs_described described = {0};
    if (!GO(add_peer, (void *) record, size, (char *) description, &described, why)) {
        return NULL;
    }
    return &find_or_make(&described)->peer;
}

void xs_admit_arrivals(void)
{
    xs_described described = {0};
    while (GO(arrival, &described)) {
        xs_link *link = find_or_make(&described);
        xs_tell_begin(link);
        xs_watch(link);
    }
}

void xs_links_close(void)
{
    for (size_t i = 0; i < link_capacity; i++) {
        free(links[i]);
    }
    free(links);
    links = NULL;
    link_capacity = 0;
}

bool xs_is_on_ring(const xs_peer *peer)
{
    return __atomic_load_n(&xs_link_of(peer)->port->out.open, __ATOMIC_RELAXED);
}

void xs_urge(xs_peer *peer)
{
    GO(urge, xs_link_of(peer)->handle);
}

bool xs_why_far(xs_reason *why)
{
    return GO(why_far, why);
}

xs_failure xs_tell_failure(const xs_peer *peer)
{
    return GO(tell_failure, xs_link_of(peer)->handle);
}
