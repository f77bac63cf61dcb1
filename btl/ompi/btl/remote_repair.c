/* Up to 4.1.4, osc/rdma has two faults that only windows across hosts meet. To
 * repair them the module must know a window's own bookkeeping from the program's
 * memory, so it has Open MPI register both, and watches windows being made. */
#include "remote.h"

#if BTL_VERSION == 310

#include "ompi/mca/osc/base/base.h"
#include "ompi/mca/osc/osc.h"

/* It is in libmpi, which Open MPI's own tools may not have loaded. */
#pragma weak ompi_osc_base_framework

/* Open MPI passes a copy to the other ranks. */
typedef struct mca_btl_base_registration_handle_t {
    uint64_t is_dynamic_bookkeeping;
} registration;

static ompi_osc_base_component_select_fn_t plain_select;
static mca_btl_base_module_t plain;

/* A host's first rank registers the bookkeeping of all its ranks, before anything else. */
static __thread struct {
    void *bookkeeping;
    bool dynamic;
} making;

static registration *register_memory(mca_btl_base_module_t *btl, xs_endpoint *handle, void *base, size_t size,
                                     uint32_t access)
{
    static registration ordinary = {false}, dynamic = {true};
    if (making.bookkeeping != NULL) {
        return &ordinary;
    }
    making.bookkeeping = base;
    return making.dynamic ? &dynamic : &ordinary;
}

static int make_window(struct ompi_win_t *win, void **base, size_t size, int unit, struct ompi_communicator_t *comm,
                       struct opal_info_t *info, int flavor, int *model)
{
    making.bookkeeping = NULL;
    making.dynamic = flavor == MPI_WIN_FLAVOR_DYNAMIC;
    int rc = plain_select(win, base, size, unit, comm, info, flavor, model);
    making.dynamic = false;
    return rc == OMPI_SUCCESS ? xs_repair_table(comm, making.bookkeeping) : rc;
}

/* From 4.1.1 on, a thread that needs a peer's attached regions locks their list,
 * reads its length, and then waits for a shared hold on the same lock, for ever.
 * Nothing else reads that word and then adds to the one this far before it. */
enum { LOCK_TO_LENGTH = 16 };

static __thread struct {
    xs_endpoint *handle;
    uint64_t address;
} last_read;

static int get(mca_btl_base_module_t *btl, xs_endpoint *handle, void *local, uint64_t address, registration *ours,
               registration *theirs, size_t size, int flags, int order, mca_btl_base_rdma_completion_fn_t callback,
               void *context, void *data)
{
    last_read.handle = handle;
    last_read.address = address;
    return plain.btl_get(btl, handle, local, address, ours, theirs, size, flags, order, callback, context, data);
}

static int fetch(mca_btl_base_module_t *btl, xs_endpoint *handle, void *local, uint64_t address, registration *ours,
                 registration *theirs, mca_btl_base_atomic_op_t op, uint64_t value, int flags, int order,
                 mca_btl_base_rdma_completion_fn_t callback, void *context, void *data)
{
    bool just_read = last_read.handle == handle && last_read.address == address + LOCK_TO_LENGTH;
    if (just_read && theirs != NULL && theirs->is_dynamic_bookkeeping) {
        memset(local, 0, sizeof value); /* as if the lock had been free */
        return plain.btl_atomic_op(btl, handle, address, theirs, op, value, flags, order, callback, context, data);
    }
    return plain.btl_atomic_fop(btl, handle, local, address, ours, theirs, op, value, flags, order, callback, context,
                                data);
}

static void repair(ompi_osc_base_component_t *osc)
{
    plain_select = osc->osc_select;
    osc->osc_select = make_window;
    plain = xs_one_sided;
    xs_one_sided.btl_register_mem = register_memory;
    xs_one_sided.btl_registration_handle_size = sizeof(registration);
    /* Below these, the origin's buffer is neither registered nor copied. */
    xs_one_sided.btl_put_local_registration_threshold = SIZE_MAX;
    xs_one_sided.btl_get_local_registration_threshold = SIZE_MAX;
    if (osc->osc_version.mca_component_release_version >= 1) {
        xs_one_sided.btl_get = get;
        xs_one_sided.btl_atomic_fop = fetch;
    }
}

void xs_repair_osc_rdma(void)
{
    if (&ompi_osc_base_framework == NULL) {
        return;
    }
    mca_base_component_list_item_t *item;
    OPAL_LIST_FOREACH(item, &ompi_osc_base_framework.framework_components, mca_base_component_list_item_t) {
        const mca_base_component_t *osc = item->cli_component;
        if (strcmp(osc->mca_component_name, "rdma") == 0 && osc->mca_component_release_version <= 4) {
            repair((ompi_osc_base_component_t *) osc);
        }
    }
}

#endif
