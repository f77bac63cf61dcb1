/* The list of clients, and which of them hears of each message and of each link's beginning and end. */
#include "engine.h"

#include "print.h"

static void drop(xs_peer *peer, uint8_t tag, const void *payload, size_t size)
{
}

static void reject_unknown_tag(xs_peer *peer, uint8_t tag, const void *payload, size_t size)
{
    if (!xs_link_of(peer)->ended) {
        xs_print("xensock: rank %u sent a message with tag %u, which nothing here receives; "
                 "do all ranks run the same xensock?\n", peer->name.rank, tag);
    }
    xs_notify_end(xs_link_of(peer), XS_FAILED);
}

static void route(const xs_client *client)
{
    for (int tag = client->first_tag; tag <= client->last_tag; tag++) {
        xs_engine.receivers[tag] = client->receive;
        xs_engine.uses_helper[tag] = client->uses_helper;
    }
}

bool xs_attach(xs_client *client)
{
    /* Clients hear of a link in the order in which they were attached. */
    xs_client **end = &xs_engine.clients;
    for (xs_client *other = *end; other != NULL; other = other->next) {
        if (client->first_tag <= other->last_tag && other->first_tag <= client->last_tag) {
            return false;
        }
        end = &other->next;
    }
    client->next = NULL;
    *end = client;
    route(client);
    return true;
}

void xs_clients_open(void)
{
    route(&(xs_client){.last_tag = UINT8_MAX, .receive = reject_unknown_tag});
    for (const xs_client *client = xs_engine.clients; client != NULL; client = client->next) {
        route(client);
    }
}

void xs_clients_close(void)
{
    xs_engine.clients = NULL;
    route(&(xs_client){.last_tag = UINT8_MAX, .receive = drop});
}

void xs_preview(xs_link *link, uint8_t tag, const void *payload, size_t size)
{
    for (const xs_client *client = xs_engine.clients; client != NULL; client = client->next) {
        if (client->preview != NULL && client->first_tag <= tag && tag <= client->last_tag) {
            client->preview(&link->peer, tag, payload, size);
        }
    }
}

static void notify_all(xs_event *event)
{
    for (const xs_client *client = xs_engine.clients; client != NULL; client = client->next) {
        const bool has_callback = event->kind == XS_EVENT_BEGIN ? client->begin != NULL : client->end != NULL;
        event->client = client;
        if (has_callback && xs_must_defer(client->first_tag)) {
            xs_defer(event, NULL);
        } else if (has_callback) {
            xs_call_back(event);
        }
    }
}

void xs_notify_begin(xs_link *link)
{
    notify_all(&(xs_event){.kind = XS_EVENT_BEGIN, .link = link});
}

void xs_notify_end(xs_link *link, xs_status status)
{
    if (!link->ended) {
        link->ended = true;
        notify_all(&(xs_event){.kind = XS_EVENT_END, .link = link, .status = status});
    }
}
