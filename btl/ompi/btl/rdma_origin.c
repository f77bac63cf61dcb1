/* The puts and gets that this rank starts. Each completes when the target has
 * answered, or with an error when it no longer can. */
#include "rdma.h"

/* The arguments of a put or a get that its callback needs. */
typedef struct {
    mca_btl_base_module_t *btl;
    xs_endpoint *endpoint;
    void *local;
    mca_btl_base_registration_handle_t *registration;
    mca_btl_base_rdma_completion_fn_t callback;
    void *context, *data;
} rdma_call;

/* Once it is on its endpoint's list, only the thread that runs progress changes it. */
typedef struct {
    opal_free_list_item_t super;
    rdma_call caller;
    char *next;  /* where the answer's next byte goes */
    size_t left; /* of the answer */
} operation;

static OBJ_CLASS_INSTANCE(operation, opal_free_list_item_t, NULL, NULL);

static opal_free_list_t operations;
/* It guards the RDMA fields of all endpoints, and is never held across a callback. */
static opal_mutex_t lock = OPAL_MUTEX_STATIC_INIT;

void xs_rdma_open(void)
{
    OBJ_CONSTRUCT(&operations, opal_free_list_t);
    opal_free_list_init(&operations, sizeof(operation), opal_cache_line_size, OBJ_CLASS(operation), 0, 0, 0, -1, 64,
                        NULL, 0, NULL, NULL, NULL);
}

void xs_rdma_close(void)
{
    OBJ_DESTRUCT(&operations);
}

static void finish(operation *op, int status)
{
    const rdma_call c = op->caller;
    opal_free_list_return(&operations, &op->super);
    /* Under ULFM, ob1 fails a dead peer's requests itself, and may have freed them. */
    if (c.callback != NULL && (status == OPAL_SUCCESS || !c.endpoint->failed)) {
        c.callback(c.btl, c.endpoint, c.local, c.registration, c.context, c.data, status);
    }
}

static int start_operation(const rdma_call *caller, xs_rdma_header request)
{
    xs_endpoint *endpoint = caller->endpoint;
    operation *op = (operation *) opal_free_list_get(&operations);
    if (op == NULL) {
        return OPAL_ERR_OUT_OF_RESOURCE;
    }
    op->caller = *caller;
    op->next = caller->local;
    op->left = request.kind == XS_GET ? request.length : 0;
    request.id = (uintptr_t) op;

    OPAL_THREAD_LOCK(&lock);
    const bool ended = endpoint->rdma_ended;
    if (!ended) {
        opal_list_append(&endpoint->rdma_pending, &op->super.super);
    }
    OPAL_THREAD_UNLOCK(&lock);

    if (ended) {
        finish(op, OPAL_ERR_UNREACH);
    } else if (request.kind == XS_PUT) {
        xs_rdma_stream(endpoint, &request, caller->local);
    } else {
        xs_rdma_send_header(endpoint, &request);
    }
    return OPAL_SUCCESS;
}

/* The caller holds the lock. Answers come nearly in order, so this seldom looks far. */
static operation *find_pending(xs_endpoint *endpoint, uint64_t id)
{
    opal_list_item_t *item;
    OPAL_LIST_FOREACH(item, &endpoint->rdma_pending, opal_list_item_t) {
        if ((uintptr_t) item == id) {
            return (operation *) item;
        }
    }
    return NULL;
}

bool xs_rdma_handle_answer(xs_endpoint *endpoint, const xs_rdma_header *answer, const void *body, size_t size)
{
    OPAL_THREAD_LOCK(&lock);
    operation *op = find_pending(endpoint, answer->id);
    bool ended = endpoint->rdma_ended;
    bool fits = !ended && op != NULL && answer->length == op->left && size <= op->left;
    if (fits && size == op->left) {
        opal_list_remove_item(&endpoint->rdma_pending, &op->super.super);
    }
    OPAL_THREAD_UNLOCK(&lock);
    if (!fits) {
        return ended; /* an abandoned operation's answer may still come, and is no fault */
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

void xs_rdma_abandon(xs_endpoint *endpoint)
{
    for (;;) {
        OPAL_THREAD_LOCK(&lock);
        endpoint->rdma_ended = true;
        operation *op = (operation *) opal_list_remove_first(&endpoint->rdma_pending);
        OPAL_THREAD_UNLOCK(&lock);
        if (op == NULL) {
            return;
        }
        finish(op, OPAL_ERR_UNREACH);
    }
}

typedef mca_btl_base_registration_handle_t registration;

static int put(mca_btl_base_module_t *btl, xs_endpoint *endpoint, void *local, uint64_t address, registration *ours,
               registration *theirs, size_t size, int flags, int order, mca_btl_base_rdma_completion_fn_t callback,
               void *context, void *data)
{
    return start_operation(&(rdma_call){btl, endpoint, local, ours, callback, context, data},
                           (xs_rdma_header){.kind = XS_PUT, .address = address, .length = size});
}

static int get(mca_btl_base_module_t *btl, xs_endpoint *endpoint, void *local, uint64_t address, registration *ours,
               registration *theirs, size_t size, int flags, int order, mca_btl_base_rdma_completion_fn_t callback,
               void *context, void *data)
{
    return start_operation(&(rdma_call){btl, endpoint, local, ours, callback, context, data},
                           (xs_rdma_header){.kind = XS_GET, .address = address, .length = size});
}

static int deregister_memory(mca_btl_base_module_t *btl, registration *token)
{
    return OPAL_SUCCESS;
}

/* Nothing needs registering. But ob1 moves a message whole if it can register all
 * of it for reading, and turns to the pipeline and its parameters only if it cannot. */
static registration *register_memory(mca_btl_base_module_t *btl, xs_endpoint *endpoint, void *base, size_t size,
                                     uint32_t access)
{
    static char token;
    bool by_get = (btl->btl_flags & MCA_BTL_FLAGS_GET) && size <= btl->btl_min_rdma_pipeline_size;
    return access == MCA_BTL_REG_FLAG_REMOTE_READ && !by_get ? NULL : (registration *) &token;
}

void xs_add_put_and_get(mca_btl_base_module_t *module, const xs_limits *limits)
{
    if (!limits->put && !limits->get) {
        return;
    }
    module->btl_flags |= limits->put ? MCA_BTL_FLAGS_PUT : 0;
    module->btl_flags |= limits->get ? MCA_BTL_FLAGS_GET : 0;
    module->btl_put_limit = limits->put_limit;
    module->btl_get_limit = limits->get_limit;
    module->btl_rdma_pipeline_send_length = limits->rdma_pipeline_send_length;
    module->btl_rdma_pipeline_frag_size = limits->rdma_pipeline_frag_size;
    module->btl_min_rdma_pipeline_size = limits->put ? limits->min_rdma_pipeline_size : SIZE_MAX;
    module->btl_put = put;
    module->btl_get = get;
    module->btl_register_mem = register_memory;
    module->btl_deregister_mem = deregister_memory;
}
