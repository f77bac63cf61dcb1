/* Some of Open MPI 5's callbacks write into the message, as ob1 does for a
 * session's communicator. A peer's ring may be mapped read-only. */
#include "btl_xensock.h"

#if BTL_VERSION >= 330
void xs_hand_over_copy(mca_btl_base_module_t *btl, const mca_btl_base_receive_descriptor_t *descriptor)
{
    size_t size = descriptor->des_segments->seg_len; /* there is only one */
    char *bytes = xs_must(malloc(size + 1));
    mca_btl_base_segment_t segment = {.seg_addr.pval = memcpy(bytes, descriptor->des_segments->seg_addr.pval, size),
                                      .seg_len = size};
    mca_btl_base_receive_descriptor_t copy = *descriptor;
    copy.des_segments = &segment;
    mca_btl_base_active_message_trigger[copy.tag].cbfunc(btl, &copy);
    free(bytes);
}
#endif
