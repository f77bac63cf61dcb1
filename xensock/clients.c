/* Who is told of messages, and of the beginning and the end of a link. */
#include "engine.h"

#include <stdio.h>

static void drop(xs_peer *peer, uint8_t tag, const void *payload, size_t size)
{
}

static void refuse(xs_peer *peer, uint8_t tag, const void *payload, size_t size)
{
    if (!xs_link_of(peer)->ended) {
        fprintf(stderr, "xensock: rank %u sent a message with tag %u, which nothing here receives; "
                "do all ranks run the same xensock?\n", peer->name.rank, tag);
    }
    xs_tell_end(xs_link_of(peer), XS_FAILED);
}

static const xs_client dropping = {.last_tag = UINT8_MAX, .receive = drop};
static const xs_client refusing = {.last_tag = UINT8_MAX, .receive = refuse};

static void route(const xs_client *client)
{
    for (int tag = client->first_tag; tag <= client->last_tag; tag++) {
        xs_engine.receivers[tag] = client->receive;
        xs_engine.uses_helper[tag] = client->uses_helper;
    }
}

bool xs_attach(xs_client *client)
{
    for (const xs_client *other = xs_engine.clients; other != NULL; other = other->next) {
        if (client->first_tag <= other->last_tag && other->first_tag <= client->last_tag) {
            return false;
        }
    }
    /* Clients hear of a link in the order in which they were attached. */
    xs_client **end = &xs_engine.clients;
    while (*end != NULL) {
        end = &(*end)->next;
    }
    client->next = NULL;
    *end = client;
    route(client);
    return true;
}

void xs_clients_open(void)
{
    route(&refusing);
    for (const xs_client *client = xs_engine.clients; client != NULL; client = client->next) {
        route(client);
    }
}

void xs_clients_close(void)
{
    xs_engine.clients = NULL;
    route(&dropping);
}

void xs_tell_begin(xs_link *link)
{
    for (const xs_client *client = xs_engine.clients; client != NULL; client = client->next) {
        if (client->begin == NULL) {
            continue;
        }
        if (xs_must_set_aside(client->first_tag)) {
            xs_set_aside_begin(client, link);
        } else {
            client->begin(&link->peer);
        }
    }
}

void xs_tell_end(xs_link *link, xs_status status)
{
    if (link->ended) {
        return;
    }
    link->ended = true;
    for (const xs_client *client = xs_engine.clients; client != NULL; client = client->next) {
        if (client->end == NULL) {
            continue;
        }
        if (xs_must_set_aside(client->first_tag)) {
            xs_set_aside_end(client, link, status);
        } else {
            client->end(&link->peer, status);
        }
    }
}
