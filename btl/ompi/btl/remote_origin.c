/* Operations that this rank has started. Each completes when the target has
 * answered, or with an error when it no longer can. */
#include "remote.h"

/* Made at a peer's first operation. */
typedef struct {
    opal_list_t pending;
    bool ended;
} target;

typedef struct {
    opal_free_list_item_t super;
    xs_caller caller;
    char *next;  /* where the answer's next byte goes */
    size_t left; /* of the answer */
} operation;

static OBJ_CLASS_INSTANCE(operation, opal_free_list_item_t, NULL, NULL);

static opal_free_list_t operations;
static opal_mutex_t lock;         /* guards the targets, and is never held across a callback */
static opal_hash_table_t targets; /* by endpoint */

void xs_remote_open(const xs_limits *limits)
{
    xs_ring_piece_size = limits->max_send_size;
    OBJ_CONSTRUCT(&lock, opal_mutex_t);
    OBJ_CONSTRUCT(&targets, opal_hash_table_t);
    opal_hash_table_init(&targets, 16);
    OBJ_CONSTRUCT(&operations, opal_free_list_t);
    opal_free_list_init(&operations, sizeof(operation), opal_cache_line_size, OBJ_CLASS(operation), 0, 0, 0, -1, 64,
                        NULL, 0, NULL, NULL, NULL);
}

void xs_remote_close(void)
{
    uint64_t key;
    target *t;
    OPAL_HASH_TABLE_FOREACH(key, uint64, t, &targets) {
        free(t);
    }
    OBJ_DESTRUCT(&targets);
    OBJ_DESTRUCT(&operations);
    OBJ_DESTRUCT(&lock);
}

/* The caller holds the lock. */
static target *target_at(xs_endpoint *endpoint)
{
    void *found = NULL;
    if (opal_hash_table_get_value_uint64(&targets, (uintptr_t) endpoint, &found) != OPAL_SUCCESS) {
        found = xs_must(calloc(1, sizeof(target)));
        xs_must(opal_hash_table_set_value_uint64(&targets, (uintptr_t) endpoint, found) == OPAL_SUCCESS ? found : NULL);
        OBJ_CONSTRUCT(&((target *) found)->pending, opal_list_t);
    }
    return found;
}

static void finish(operation *op, int status)
{
    const xs_caller c = op->caller;
    opal_free_list_return(&operations, &op->super);
    /* Under ULFM, ob1 fails a dead peer's requests itself, and may have freed them. */
    if (c.callback != NULL && (status == OPAL_SUCCESS || !c.endpoint->failed)) {
        c.callback(c.btl, c.endpoint, c.local, c.registration, c.context, c.data, status);
    }
}

int xs_remote_start(const xs_caller *caller, xs_remote_header request)
{
    xs_endpoint *endpoint = caller->endpoint;
    operation *op = (operation *) opal_free_list_get(&operations);
    if (op == NULL) {
        return OPAL_ERR_OUT_OF_RESOURCE;
    }
    op->caller = *caller;
    op->next = caller->local;
    op->left = request.kind == XS_GET ? request.length : 0;
    request.ticket = (uintptr_t) op;

    OPAL_THREAD_LOCK(&lock);
    target *t = target_at(endpoint);
    const bool ended = t->ended;
    if (!ended) {
        opal_list_append(&t->pending, &op->super.super);
    }
    OPAL_THREAD_UNLOCK(&lock);

    if (ended) {
        finish(op, OPAL_ERR_UNREACH);
    } else if (request.kind == XS_PUT) {
        xs_remote_stream(endpoint, &request, caller->local);
    } else {
        xs_remote_send_header(endpoint, &request);
    }
    return OPAL_SUCCESS;
}

/* The caller holds the lock. Answers come nearly in order, so this seldom looks far. */
static operation *pending_with(target *t, uint64_t ticket)
{
    opal_list_item_t *item;
    OPAL_LIST_FOREACH(item, &t->pending, opal_list_item_t) {
        if ((uintptr_t) item == ticket) {
            return (operation *) item;
        }
    }
    return NULL;
}

/* Returns false if the answer does not fit the operation. */
bool xs_remote_answered(xs_endpoint *endpoint, const xs_remote_header *answer, const void *body, size_t size)
{
    OPAL_THREAD_LOCK(&lock);
    target *t = target_at(endpoint);
    operation *op = pending_with(t, answer->ticket);
    bool ended = t->ended;
    bool fits = !ended && op != NULL && answer->length == op->left && size <= op->left;
    if (fits && size == op->left) {
        opal_list_remove_item(&t->pending, &op->super.super);
    }
    OPAL_THREAD_UNLOCK(&lock);
    if (!fits) {
        return ended;
    }
    if (size > 0) {
        memcpy(op->next, body, size);
        op->next += size;
        op->left -= size;
    }
    if (op->left == 0) {
        finish(op, OPAL_SUCCESS);
    }
    return true;
}

void xs_remote_abandon(xs_endpoint *endpoint)
{
    for (;;) {
        OPAL_THREAD_LOCK(&lock);
        target *t = target_at(endpoint);
        t->ended = true;
        operation *op = (operation *) opal_list_remove_first(&t->pending);
        OPAL_THREAD_UNLOCK(&lock);
        if (op == NULL) {
            return;
        }
        finish(op, OPAL_ERR_UNREACH);
    }
}
