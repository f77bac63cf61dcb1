/* Callbacks that the helper may not make. They wait here, in order, for the caller's next progress. */
#include "engine.h"

#include "must.h"

typedef enum { MESSAGE, COMPLETION, BEGIN, END } event_kind;

typedef struct xs_event {
    struct xs_event *next;
    event_kind kind;
    xs_link *link;
    const xs_client *client; /* of BEGIN and END */
    xs_request *request;     /* of COMPLETION */
    xs_status status;        /* of COMPLETION and END */
    uint8_t tag;             /* this and the rest are of MESSAGE */
    size_t size;
    char payload[];
} event;

/* Open MPI reads as much as its longest header from the start of every message. */
enum { SLACK = 128 };

struct xs_aside xs_aside;

static event *append(const event *header)
{
    const size_t bytes = sizeof *header + header->size + SLACK;
    event *added = xs_must(malloc(bytes));
    *added = *header;
    if (xs_aside.first == NULL) {
        xs_aside.first = added;
    } else {
        xs_aside.last->next = added;
    }
    xs_aside.last = added;
    xs_aside.bytes += bytes;
    return added;
}

void xs_set_aside_message(xs_link *link, uint8_t tag, const void *payload, size_t size)
{
    event *message = append(&(event){.kind = MESSAGE, .link = link, .tag = tag, .size = size});
    if (size > 0) {
        memcpy(message->payload, payload, size);
    }
}

void xs_set_aside_completion(xs_link *link, xs_request *request, xs_status status)
{
    append(&(event){.kind = COMPLETION, .link = link, .request = request, .status = status});
}

void xs_set_aside_begin(const xs_client *client, xs_link *link)
{
    append(&(event){.kind = BEGIN, .link = link, .client = client});
}

void xs_set_aside_end(const xs_client *client, xs_link *link, xs_status status)
{
    append(&(event){.kind = END, .link = link, .client = client, .status = status});
}

static void call_back(const event *e)
{
    xs_peer *peer = &e->link->peer;
    const bool is_closing = xs_engine.clients == NULL;
    if (e->kind == MESSAGE) {
        e->link->allowance = 0;
        xs_engine.receivers[e->tag](peer, e->tag, e->payload, e->size);
    } else if (e->kind == COMPLETION) {
        e->request->done(peer, e->request, e->status);
    } else if (e->kind == BEGIN && !is_closing) {
        e->client->begin(peer);
    } else if (e->kind == END && !is_closing) {
        e->client->end(peer, e->status);
    }
}

int xs_catch_up(void)
{
    int count = 0;
    event *next = xs_aside.first;
    xs_aside = (struct xs_aside){0};
    while (next != NULL) {
        event *e = next;
        next = e->next;
        call_back(e);
        free(e);
        count++;
    }
    return count;
}
