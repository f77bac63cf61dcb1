/* What differs between Open MPI 4.1 and 5. */
#ifndef XENSOCK_SERIES_H
#define XENSOCK_SERIES_H

#include "opal_config.h"

#include <stdlib.h>
#include <string.h>

#include "opal/datatype/opal_convertor.h"
#include "opal/mca/btl/btl.h"
#include "opal/util/proc.h"

#if BTL_VERSION == 310

#include "opal/mca/pmix/pmix.h"
#include "opal/threads/mutex.h"

#define XS_MODEX_GLOBAL OPAL_PMIX_GLOBAL
#define XS_SHARED_MEMORY_BTL "vader"

typedef char *xs_info_text;

#if OPAL_CUDA_SUPPORT
/* Only an Open MPI with CUDA has this and its header. It is weak, so that it is guard.c that refuses any other. */
extern bool opal_cuda_check_bufs(char *to, char *from) __attribute__((weak));
#endif

static inline bool xs_is_on_device(const void *address)
{
#if OPAL_CUDA_SUPPORT
    return opal_cuda_check_bufs((char *) address, NULL);
#else
    return false;
#endif
}

/* Whether only the convertor may read its data: that has gaps, or is on a GPU. */
static inline bool xs_must_pack(const opal_convertor_t *convertor)
{
    return opal_convertor_need_buffers(convertor);
}

/* The caller frees it. */
static inline char *xs_host_name(const opal_proc_t *proc)
{
    return strdup(opal_get_proc_hostname(proc));
}

static inline void xs_hand_over(mca_btl_base_module_t *btl, struct mca_btl_base_endpoint_t *endpoint,
                                mca_btl_base_tag_t tag, mca_btl_base_segment_t *segments, size_t count)
{
    const mca_btl_active_message_callback_t *handler = &mca_btl_base_active_message_trigger[tag];
    mca_btl_base_descriptor_t descriptor; /* callbacks read only these two fields */
    descriptor.des_segments = segments;
    descriptor.des_segment_count = count;
    handler->cbfunc(btl, tag, &descriptor, handler->cbdata);
}

#elif BTL_VERSION == 330

#include "opal/mca/accelerator/accelerator.h"
#include "opal/mca/pmix/pmix-internal.h"
#include "opal/mca/threads/mutex.h"

#define XS_MODEX_GLOBAL PMIX_GLOBAL
#define XS_SHARED_MEMORY_BTL "sm"

typedef const char *xs_info_text;

static inline bool xs_is_on_device(const void *address)
{
    int device;
    uint64_t flags;
    return opal_accelerator.check_addr(address, &device, &flags) > 0;
}

static inline bool xs_must_pack(const opal_convertor_t *convertor)
{
    return opal_convertor_need_buffers(convertor) || opal_convertor_on_device(convertor);
}

static inline char *xs_host_name(const opal_proc_t *proc)
{
    return opal_get_proc_hostname(proc);
}

/* The BTL's hand_over.c */
void xs_hand_over_copy(mca_btl_base_module_t *btl, const mca_btl_base_receive_descriptor_t *descriptor);

static inline void xs_hand_over(mca_btl_base_module_t *btl, struct mca_btl_base_endpoint_t *endpoint,
                                mca_btl_base_tag_t tag, mca_btl_base_segment_t *segments, size_t count)
{
    const mca_btl_active_message_callback_t *handler = &mca_btl_base_active_message_trigger[tag];
    const mca_btl_base_receive_descriptor_t descriptor = {
        .endpoint = endpoint, .des_segments = segments, .des_segment_count = count, .tag = tag, .cbdata = handler->cbdata};
    /* ob1's first nine tags, from a match to a FIN, are known only to read. */
    if (OPAL_LIKELY(tag > MCA_BTL_TAG_PML && tag <= MCA_BTL_TAG_PML + 9)) {
        handler->cbfunc(btl, &descriptor);
    } else {
        xs_hand_over_copy(btl, &descriptor);
    }
}

#else
#error "xensock needs the headers of Open MPI 4.1 or 5"
#endif

#endif
