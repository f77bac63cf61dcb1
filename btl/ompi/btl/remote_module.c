/* Put and get as Open MPI's modules offer them. */
#include "remote.h"

typedef mca_btl_base_registration_handle_t registration;

static int put(mca_btl_base_module_t *btl, xs_endpoint *endpoint, void *local, uint64_t address, registration *ours,
               registration *theirs, size_t size, int flags, int order, mca_btl_base_rdma_completion_fn_t callback,
               void *context, void *data)
{
    return xs_remote_start(&(xs_caller){btl, endpoint, local, ours, callback, context, data},
                           (xs_remote_header){.kind = XS_PUT, .address = address, .length = size});
}

static int get(mca_btl_base_module_t *btl, xs_endpoint *endpoint, void *local, uint64_t address, registration *ours,
               registration *theirs, size_t size, int flags, int order, mca_btl_base_rdma_completion_fn_t callback,
               void *context, void *data)
{
    return xs_remote_start(&(xs_caller){btl, endpoint, local, ours, callback, context, data},
                           (xs_remote_header){.kind = XS_GET, .address = address, .length = size});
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
