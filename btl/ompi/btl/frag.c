/* Descriptors. The pools have no upper limit: ob1 can hang if one is refused. */
#include "transfer.h"

static OBJ_CLASS_INSTANCE(xs_frag, mca_btl_base_descriptor_t, NULL, NULL);

/* Several sizes, so that a long queue of short messages stays small. */
enum { TINY, SHORT, FOR_RINGS, FOR_TCP, POOLS };
static struct {
    opal_free_list_t list;
    size_t capacity;
} pools[POOLS];

void xs_frags_open(const xs_limits *limits)
{
    size_t longest = limits->eager_limit > limits->max_send_size ? limits->eager_limit : limits->max_send_size;
    const size_t capacities[POOLS] = {
        [TINY] = 256, [SHORT] = 4096, [FOR_RINGS] = longest, [FOR_TCP] = limits->max_send_size_on_tcp};
    for (int i = 0; i < POOLS; i++) {
        pools[i].capacity = capacities[i];
        OBJ_CONSTRUCT(&pools[i].list, opal_free_list_t);
        opal_free_list_init(&pools[i].list, sizeof(xs_frag) + capacities[i], opal_cache_line_size, OBJ_CLASS(xs_frag), 0,
                            opal_cache_line_size, 0, -1, i >= FOR_RINGS ? 4 : 32, NULL, 0, NULL, NULL, NULL);
    }
}

void xs_frags_close(void)
{
    for (int i = 0; i < POOLS; i++) {
        OBJ_DESTRUCT(&pools[i].list);
    }
}

mca_btl_base_descriptor_t *xs_alloc(mca_btl_base_module_t *btl, xs_endpoint *endpoint, uint8_t order, size_t size,
                                    uint32_t flags)
{
    int i = 0;
    while (i < POOLS && size > pools[i].capacity) {
        i++;
    }
    xs_frag *frag = i < POOLS ? (xs_frag *) opal_free_list_get(&pools[i].list) : NULL;
    if (frag == NULL) {
        return NULL;
    }
    frag->pool = &pools[i].list;
    frag->transfer = NULL;
    frag->segments[0] = (mca_btl_base_segment_t){.seg_addr.pval = frag->buffer, .seg_len = size};
    frag->segments[1] = (mca_btl_base_segment_t){0};
    frag->base.des_segments = frag->segments;
    frag->base.des_segment_count = 1;
    frag->base.des_cbfunc = NULL;
    frag->base.des_cbdata = NULL;
    frag->base.des_flags = flags;
    frag->base.order = MCA_BTL_NO_ORDER;
    return &frag->base;
}

int xs_free(mca_btl_base_module_t *btl, mca_btl_base_descriptor_t *descriptor)
{
    opal_free_list_return(((xs_frag *) descriptor)->pool, &descriptor->super);
    return OPAL_SUCCESS;
}

/* Returns the bytes packed, which for some datatypes are fewer than asked. */
size_t xs_pack(opal_convertor_t *convertor, void *to, size_t size)
{
    struct iovec iov = {to, size};
    uint32_t count = 1;
    opal_convertor_pack(convertor, &iov, &count, &size);
    return size;
}

mca_btl_base_descriptor_t *xs_prepare_src(mca_btl_base_module_t *btl, xs_endpoint *endpoint,
                                          opal_convertor_t *convertor, uint8_t order, size_t reserve, size_t *size,
                                          uint32_t flags)
{
    /* A module's fragments may be sized for TCP, and a ring wants shorter ones. */
    bool packed = xs_must_pack(convertor);
    size_t room = pools[FOR_RINGS].capacity;
    if (!packed && btl->btl_max_send_size > room && !xs_is_on_ring(xs_peer_of(endpoint))) {
        room = btl->btl_max_send_size;
    }
    if (reserve > room) {
        return NULL;
    }
    if (*size > room - reserve) {
        *size = room - reserve;
    }
    xs_frag *frag = (xs_frag *) xs_alloc(btl, endpoint, order, reserve + (packed ? *size : 0), flags);
    if (frag == NULL) {
        return NULL;
    }
    if (packed) {
        *size = xs_pack(convertor, frag->buffer + reserve, *size);
        frag->segments[0].seg_len = reserve + *size;
    } else {
        /* The only copy is then the one into the ring. */
        opal_convertor_get_current_pointer(convertor, &frag->segments[1].seg_addr.pval);
        frag->segments[1].seg_len = *size;
        frag->base.des_segment_count = 2;
        const bool is_later_part = flags & MCA_BTL_DES_SEND_ALWAYS_CALLBACK;
        if (is_later_part) {
            /* ob1 goes by the size that it is given back, so a fragment can take more than was asked. */
            xs_transfer_claim(frag, convertor);
            *size = frag->segments[1].seg_len;
        }
    }
    return &frag->base;
}
