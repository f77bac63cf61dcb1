/* The module that windows use, and put and get in the two that send. */
#include "remote.h"

#include "opal/mca/btl/base/base.h"

typedef mca_btl_base_registration_handle_t registration;

mca_btl_base_module_t xs_one_sided;

/* ob1 sends through any module whose endpoint is that of a sending one, so this
 * module's are other addresses: one byte into the same object. */
static xs_endpoint itself;

static xs_endpoint *handle_of(xs_endpoint *endpoint)
{
    return (xs_endpoint *) ((uintptr_t) endpoint + 1);
}

xs_endpoint *xs_peer_of(const xs_caller *caller)
{
    xs_endpoint *endpoint = (xs_endpoint *) ((uintptr_t) caller->handle & ~(uintptr_t) 1);
    return endpoint == &itself ? NULL : endpoint;
}

static int add_procs(mca_btl_base_module_t *btl, size_t count, opal_proc_t **procs, xs_endpoint **handles,
                     opal_bitmap_t *reachable)
{
    for (size_t i = 0; i < count; i++) {
        bool self = procs[i] == opal_proc_local_get();
        xs_endpoint *endpoint = self ? &itself : xs_look_up(procs[i]);
        /* To claim a rank that nothing can send to would hide Open MPI's message about that. */
        bool claimed = xs_bids_for_windows() && (self ? xs_has_self_btl() : endpoint->module != NULL);
        handles[i] = claimed ? handle_of(endpoint) : NULL;
        if (claimed && reachable != NULL) {
            opal_bitmap_set_bit(reachable, (int) i);
        }
    }
    return OPAL_SUCCESS;
}

static int del_procs(mca_btl_base_module_t *btl, size_t count, opal_proc_t **procs, xs_endpoint **handles)
{
    return OPAL_SUCCESS;
}

static int put(mca_btl_base_module_t *btl, xs_endpoint *handle, void *local, uint64_t address, registration *ours,
               registration *theirs, size_t size, int flags, int order, mca_btl_base_rdma_completion_fn_t callback,
               void *context, void *data)
{
    return xs_remote_start(&(xs_caller){btl, handle, local, ours, callback, context, data},
                           (xs_remote_header){.kind = XS_PUT, .address = address, .length = size}, (xs_operands){0});
}

static int get(mca_btl_base_module_t *btl, xs_endpoint *handle, void *local, uint64_t address, registration *ours,
               registration *theirs, size_t size, int flags, int order, mca_btl_base_rdma_completion_fn_t callback,
               void *context, void *data)
{
    return xs_remote_start(&(xs_caller){btl, handle, local, ours, callback, context, data},
                           (xs_remote_header){.kind = XS_GET, .address = address, .length = size}, (xs_operands){0});
}

/* Windows ask for operations that were not offered, and do them with get and put
 * under a lock if told so. That suits minimum and maximum, which come without the type's sign. */
static xs_atomic offered(mca_btl_base_atomic_op_t op)
{
    switch (op) {
    case MCA_BTL_ATOMIC_ADD: return XS_ADD;
    case MCA_BTL_ATOMIC_AND: return XS_AND;
    case MCA_BTL_ATOMIC_OR: return XS_OR;
    case MCA_BTL_ATOMIC_XOR: return XS_XOR;
    case MCA_BTL_ATOMIC_SWAP: return XS_SWAP;
    default: return XS_ATOMICS;
    }
}

static int start_atomic(const xs_caller *caller, xs_remote_kind kind, xs_atomic atomic, uint64_t address, int flags,
                        xs_operands operands)
{
    size_t size = flags & MCA_BTL_ATOMIC_FLAG_32BIT ? 4 : 8;
    if (atomic == XS_ATOMICS || flags & MCA_BTL_ATOMIC_FLAG_FLOAT || address % size != 0) {
        return OPAL_ERR_NOT_SUPPORTED;
    }
    return xs_remote_start(caller, (xs_remote_header){.kind = kind, .atomic = atomic, .address = address, .length = size},
                           operands);
}

static int update(mca_btl_base_module_t *btl, xs_endpoint *handle, uint64_t address, registration *theirs,
                  mca_btl_base_atomic_op_t op, uint64_t value, int flags, int order,
                  mca_btl_base_rdma_completion_fn_t callback, void *context, void *data)
{
    return start_atomic(&(xs_caller){btl, handle, NULL, NULL, callback, context, data}, XS_UPDATE, offered(op), address,
                        flags, (xs_operands){.value = value});
}

static int fetch(mca_btl_base_module_t *btl, xs_endpoint *handle, void *local, uint64_t address, registration *ours,
                 registration *theirs, mca_btl_base_atomic_op_t op, uint64_t value, int flags, int order,
                 mca_btl_base_rdma_completion_fn_t callback, void *context, void *data)
{
    return start_atomic(&(xs_caller){btl, handle, local, ours, callback, context, data}, XS_FETCH, offered(op), address,
                        flags, (xs_operands){.value = value});
}

static int compare_and_swap(mca_btl_base_module_t *btl, xs_endpoint *handle, void *local, uint64_t address,
                            registration *ours, registration *theirs, uint64_t expected, uint64_t value, int flags,
                            int order, mca_btl_base_rdma_completion_fn_t callback, void *context, void *data)
{
    return start_atomic(&(xs_caller){btl, handle, local, ours, callback, context, data}, XS_FETCH, XS_COMPARE_SWAP,
                        address, flags, (xs_operands){value, expected});
}

static int deregister_memory(mca_btl_base_module_t *btl, registration *token)
{
    return OPAL_SUCCESS;
}

void xs_one_sided_open(const xs_limits *limits)
{
    /* A module that claims a rank has its component's progress run at full priority.
     * This one claims them all, in jobs that may never use xensock; a link's start does it instead. */
    static mca_btl_base_component_t without_progress;
    without_progress = mca_btl_xensock_component;
    without_progress.btl_progress = NULL;

    xs_one_sided = (mca_btl_base_module_t){
        .btl_component = &without_progress,
        /* Windows take the lowest latency, and ob1 weighs other modules by their share of the bandwidth. */
        .btl_latency = 1000000,
        .btl_bandwidth = 1,
        .btl_flags = MCA_BTL_FLAGS_RDMA | MCA_BTL_FLAGS_ATOMIC_OPS | MCA_BTL_FLAGS_ATOMIC_FOPS,
        .btl_atomic_flags = MCA_BTL_ATOMIC_SUPPORTS_ADD | MCA_BTL_ATOMIC_SUPPORTS_AND | MCA_BTL_ATOMIC_SUPPORTS_OR |
                            MCA_BTL_ATOMIC_SUPPORTS_XOR | MCA_BTL_ATOMIC_SUPPORTS_SWAP | MCA_BTL_ATOMIC_SUPPORTS_CSWAP |
                            MCA_BTL_ATOMIC_SUPPORTS_32BIT,
        .btl_put_limit = limits->put_limit,
        .btl_get_limit = limits->get_limit,
        .btl_deregister_mem = deregister_memory,
        .btl_add_procs = add_procs,
        .btl_del_procs = del_procs,
        .btl_put = put,
        .btl_get = get,
        .btl_atomic_op = update,
        .btl_atomic_fop = fetch,
        .btl_atomic_cswap = compare_and_swap,
        .btl_dump = mca_btl_base_dump,
    };
#ifdef MCA_BTL_FLAGS_RDMA_REMOTE_COMPLETION
    xs_one_sided.btl_flags |= MCA_BTL_FLAGS_RDMA_REMOTE_COMPLETION;
#endif
}

/* Nothing needs registering. But ob1 moves a message whole if it can register all
 * of it for reading, and turns to the pipeline and its parameters only if it cannot. */
static registration *register_memory(mca_btl_base_module_t *btl, xs_endpoint *endpoint, void *base, size_t size,
                                     uint32_t access)
{
    static char token;
    bool by_get = btl->btl_flags & MCA_BTL_FLAGS_GET && size <= btl->btl_min_rdma_pipeline_size;
    return access == MCA_BTL_REG_FLAG_REMOTE_READ && !by_get ? NULL : (registration *) &token;
}

void xs_add_put_and_get(mca_btl_base_module_t *sending, const xs_limits *limits)
{
    if (!limits->put && !limits->get) {
        return;
    }
    sending->btl_flags |= (limits->put ? MCA_BTL_FLAGS_PUT : 0) | (limits->get ? MCA_BTL_FLAGS_GET : 0);
    sending->btl_put_limit = limits->put_limit;
    sending->btl_get_limit = limits->get_limit;
    sending->btl_rdma_pipeline_send_length = limits->rdma_pipeline_send_length;
    sending->btl_rdma_pipeline_frag_size = limits->rdma_pipeline_frag_size;
    sending->btl_min_rdma_pipeline_size = limits->put ? limits->min_rdma_pipeline_size : SIZE_MAX;
    sending->btl_put = put;
    sending->btl_get = get;
    sending->btl_register_mem = register_memory;
    sending->btl_deregister_mem = deregister_memory;
}
