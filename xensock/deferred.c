/* Callbacks that the helper may not make. They wait here, in order, for the caller's next progress. */
#include "engine.h"

#include "alloc.h"

struct xs_deferred xs_deferred;

void xs_defer(const xs_event *event, const void *payload)
{
    const size_t bytes = sizeof *event + event->size + XS_SLACK;
    xs_event *copy = xs_check_alloc(malloc(bytes));
    *copy = *event;
    if (event->size > 0) {
        memcpy(copy->payload, payload, event->size);
    }
    if (xs_deferred.first == NULL) {
        xs_deferred.first = copy;
    } else {
        xs_deferred.last->next = copy;
    }
    xs_deferred.last = copy;
    xs_deferred.bytes += bytes;
}

void xs_call_back(const xs_event *event)
{
    xs_peer *peer = &event->link->peer;
    const bool is_closing = xs_engine.clients == NULL;
    if (event->kind == XS_EVENT_MESSAGE) {
        event->link->defer_budget = 0;
        xs_engine.receivers[event->tag](peer, event->tag, event->payload, event->size);
    } else if (event->kind == XS_EVENT_DONE) {
        event->request->done(peer, event->request, event->status);
    } else if (event->kind == XS_EVENT_BEGIN && !is_closing) {
        event->client->begin(peer);
    } else if (event->kind == XS_EVENT_END && !is_closing) {
        event->client->end(peer, event->status);
    }
}

int xs_run_deferred(void)
{
    int count = 0;
    xs_event *next = xs_deferred.first;
    xs_deferred = (struct xs_deferred){0};
    while (next != NULL) {
        xs_event *event = next;
        next = event->next;
        xs_call_back(event);
        free(event);
        count++;
    }
    return count;
}
