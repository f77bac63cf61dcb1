/* MPI_Bcast. The ranks' datatypes may differ, so segments are measured in packed bytes. */
#include "tree.h"

#include "pool.h"

static int pass_on(xs_module *module, const xs_tree *tree, xs_buffer data)
{
    int error = tree->parent != XS_NOBODY ? xs_receive_from(module, tree->parent, data) : OMPI_SUCCESS;
    for (int i = 0; i < tree->child_count && error == OMPI_SUCCESS; i++) {
        error = xs_send_to(module, tree->children[i], data);
    }
    return error;
}

static size_t segment_at(const xs_tree *tree, const xs_buffer *data, size_t offset)
{
    return MIN(data->size - offset, tree->segment);
}

static int spread_bytes(xs_module *module, const xs_tree *tree, const xs_buffer *data)
{
    int error = OMPI_SUCCESS;
    for (size_t offset = 0; offset < data->size && error == OMPI_SUCCESS; offset += tree->segment) {
        error = pass_on(module, tree, xs_plain_buffer(data->base + offset, segment_at(tree, data, offset)));
    }
    return error;
}

/* A segment may end inside an element, so this packs a little more, and keeps the excess for the next. */
static int pack_and_spread(xs_module *module, const xs_tree *tree, const xs_buffer *data, char *packed)
{
    xs_cursor packer;
    size_t held = 0;
    int error = OMPI_SUCCESS;
    xs_cursor_open(&packer, data, XS_READING);
    for (size_t offset = 0; offset < data->size && error == OMPI_SUCCESS; offset += tree->segment) {
        const size_t size = segment_at(tree, data, offset);
        if (held < size) {
            held += xs_cursor_read(&packer, packed + held, size - held + XS_MAX_ELEMENT);
        }
        error = pass_on(module, tree, xs_plain_buffer(packed, size));
        held -= size;
        memmove(packed, packed + size, held);
    }
    xs_cursor_close(&packer);
    return error;
}

static int spread_and_unpack(xs_module *module, const xs_tree *tree, const xs_buffer *data, char *packed)
{
    xs_cursor unpacker;
    int error = OMPI_SUCCESS;
    xs_cursor_open(&unpacker, data, XS_WRITING);
    for (size_t offset = 0; offset < data->size && error == OMPI_SUCCESS; offset += tree->segment) {
        const size_t size = segment_at(tree, data, offset);
        error = pass_on(module, tree, xs_plain_buffer(packed, size));
        if (error == OMPI_SUCCESS) {
            xs_cursor_write(&unpacker, packed, size);
        }
    }
    xs_cursor_close(&unpacker);
    return error;
}

int xs_spread(xs_module *module, const xs_tree *tree, xs_buffer data)
{
    const bool is_alone = tree->parent == XS_NOBODY && tree->child_count == 0;
    if (data.size <= tree->segment || is_alone) {
        return pass_on(module, tree, data);
    }
    if (data.type == NULL) {
        return spread_bytes(module, tree, &data);
    }
    char *packed = xs_pool_get(tree->segment + XS_MAX_ELEMENT);
    if (packed == NULL) {
        return OMPI_ERR_OUT_OF_RESOURCE;
    }
    const bool is_root = tree->parent == XS_NOBODY;
    const int error = is_root ? pack_and_spread(module, tree, &data, packed) : spread_and_unpack(module, tree, &data, packed);
    xs_pool_put(packed);
    return error;
}

int xs_bcast(void *buffer, int count, ompi_datatype_t *type, int root, ompi_communicator_t *comm,
             mca_coll_base_module_t *base)
{
    xs_module *module = (xs_module *) base;
    const xs_buffer data = xs_buffer_of(buffer, (size_t) count, type);
    /* A rank whose count is 0 does not get here, though another's datatype may be empty instead. */
    if (data.size == 0) {
        return OMPI_SUCCESS;
    }
    xs_count_call(&xs_served.bcast);
    if (ompi_comm_size(comm) == 2) {
        /* Nobody passes the data on, so it needs neither a tree nor segments. */
        return root == ompi_comm_rank(comm) ? xs_send_to(module, 1 - root, data) : xs_receive_from(module, root, data);
    }
    xs_tree tree;
    xs_tree_from_root(&tree, &module->topology, root, data.size);
    return xs_spread(module, &tree, data);
}
