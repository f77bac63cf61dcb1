/* Sends requests and answers. A transfer of any length has one descriptor, which
 * points at the next piece in place, so nothing is copied but into the link. */
#include "rdma.h"

static xs_frag *prepare(xs_endpoint *endpoint, const xs_rdma_header *header, uint32_t flags)
{
    xs_frag *frag = xs_check_alloc(xs_alloc(endpoint->module, endpoint, MCA_BTL_NO_ORDER, sizeof *header, flags));
    memcpy(frag->buffer, header, sizeof *header);
    return frag;
}

void xs_rdma_send_header(xs_endpoint *endpoint, const xs_rdma_header *header)
{
    xs_frag *frag = prepare(endpoint, header, MCA_BTL_DES_FLAGS_BTL_OWNERSHIP);
    xs_send_frag(endpoint->module, endpoint, &frag->base, XS_TAG_RDMA);
}

/* Moves past the piece that has gone, and returns the length of the next. */
static size_t advance(xs_frag *frag, xs_endpoint *endpoint)
{
    xs_rdma_header header;
    mca_btl_base_segment_t *piece = &frag->segments[1];
    memcpy(&header, frag->buffer, sizeof header);
    header.address += piece->seg_len;
    header.length -= piece->seg_len;
    memcpy(frag->buffer, &header, sizeof header);

    /* The far module's size is meant for TCP, but a far peer may turn out to share memory. */
    const bool is_on_ring = xs_is_on_ring(xs_peer_of(endpoint));
    const mca_btl_base_module_t *module = is_on_ring ? &xs_component.modules[XS_NEAR] : endpoint->module;
    size_t room = module->btl_max_send_size - sizeof header;
    piece->seg_addr.lval += piece->seg_len;
    piece->seg_len = header.length < room ? header.length : room;
    return piece->seg_len;
}

/* Sends pieces until one has to wait, and is called again when that one has gone. */
static void resume(mca_btl_base_module_t *btl, xs_endpoint *endpoint, mca_btl_base_descriptor_t *descriptor, int status)
{
    while (status == OPAL_SUCCESS && advance((xs_frag *) descriptor, endpoint) > 0) {
        const bool is_queued = xs_send_frag(btl, endpoint, descriptor, XS_TAG_RDMA) == 0;
        if (is_queued) {
            return;
        }
    }
    xs_free(btl, descriptor);
}

void xs_rdma_stream(xs_endpoint *endpoint, const xs_rdma_header *header, void *from)
{
    if (header->length == 0) {
        xs_rdma_send_header(endpoint, header);
        return;
    }
    xs_frag *frag = prepare(endpoint, header, 0);
    frag->segments[1] = (mca_btl_base_segment_t){.seg_addr.pval = from};
    frag->base.des_segment_count = 2;
    frag->base.des_cbfunc = resume;
    resume(endpoint->module, endpoint, &frag->base, OPAL_SUCCESS);
}
