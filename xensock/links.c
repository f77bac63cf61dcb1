/* Makes and frees links. One is made by xs_add_peer, or when a peer connects first. */
#include "engine.h"

#include "alloc.h"

/* All links, by Go's number for each. The lock guards the table. */
static xs_link_table by_number;

xs_link *xs_table_get(const xs_link_table *table, size_t index)
{
    return index < table->capacity ? table->links[index] : NULL;
}

void xs_table_set(xs_link_table *table, size_t index, xs_link *link)
{
    if (index >= table->capacity) {
        size_t capacity = 2 * (index + 1);
        table->links = xs_check_alloc(realloc(table->links, capacity * sizeof *table->links));
        memset(table->links + table->capacity, 0, (capacity - table->capacity) * sizeof *table->links);
        table->capacity = capacity;
    }
    table->links[index] = link;
}

/* Returns the one link for what Go has described, and makes it if need be. */
static xs_link *find_or_make(const xs_described *described)
{
    const xs_lock_token token = xs_lock();
    xs_link *link = xs_table_get(&by_number, described->number);
    if (link == NULL) {
        link = xs_check_alloc(malloc(sizeof *link));
        *link = (xs_link){
            .peer = described->peer, .fast = described->fast, .handle = described->handle, .number = described->number};
        xs_mark_defined(link->fast, sizeof *link->fast);
        xs_table_set(&by_number, described->number, link);
    }
    xs_unlock(token);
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

void xs_accept_new_links(void)
{
    xs_described described = {0};
    while (__atomic_load_n(&xs_engine.signals->arrivals, __ATOMIC_RELAXED) != 0 && GO(arrival, &described)) {
        xs_link *link = find_or_make(&described);
        link->begun = true;
        xs_notify_begin(link);
        xs_start_polling(link);
    }
    xs_remind_of_areas();
}

void xs_collect_mail(void)
{
    GO(collect);
}

/* The caller runs progress. The lock keeps find_or_make from the link's number until its place is empty. */
static bool remove_link(xs_link *link)
{
    const xs_lock_token token = xs_lock();
    const bool owes_callbacks = (link->begun && !link->ended) || link->first != NULL || xs_deferred.first != NULL;
    const bool is_removed = !owes_callbacks && GO(remove_peer, link->handle);
    if (is_removed) {
        xs_unlist(link);
        xs_socket_forget(link);
        xs_table_set(&by_number, link->number, NULL);
        free(link);
    }
    xs_unlock(token);
    return is_removed;
}

bool xs_remove_peer(xs_peer *peer)
{
    bool is_removed = false;
    const xs_lock_token token = xs_pass_gate(&xs_engine.gate);
    if (xs_claim_progress()) {
        is_removed = remove_link(xs_link_of(peer));
        xs_release_progress();
    }
    xs_leave_gate(&xs_engine.gate, token);
    return is_removed;
}

void xs_links_close(void)
{
    for (size_t i = 0; i < by_number.capacity; i++) {
        free(by_number.links[i]);
    }
    free(by_number.links);
    by_number = (xs_link_table){0};
}

bool xs_is_on_ring(const xs_peer *peer)
{
    return __atomic_load_n(&xs_link_of(peer)->fast->out.open, __ATOMIC_RELAXED);
}

void xs_urge(xs_peer *peer)
{
    GO(urge, xs_link_of(peer)->handle);
}

bool xs_is_gone(const xs_peer *peer)
{
    return GO(is_gone, xs_link_of(peer)->handle);
}

bool xs_why_far(xs_reason *why)
{
    return GO(why_far, why);
}

xs_failure xs_tell_failure(const xs_peer *peer)
{
    return GO(tell_failure, xs_link_of(peer)->handle);
}
