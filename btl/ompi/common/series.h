/* Hides the differences between Open MPI 4.1 and 5 that several files meet. */
#ifndef XENSOCK_SERIES_H
#define XENSOCK_SERIES_H

#include "ompi_config.h"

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
#define XS_HAS_SESSIONS false

typedef char *xs_info_text;

#if OPAL_CUDA_SUPPORT
/* Only an Open MPI with CUDA has this. It is weak, so that abi_check.c, and not the loader, refuses any other. */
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

#elif BTL_VERSION == 330

#include "opal/mca/accelerator/accelerator.h"
#include "opal/mca/pmix/pmix-internal.h"
#include "opal/mca/threads/mutex.h"

#define XS_MODEX_GLOBAL PMIX_GLOBAL
#define XS_SHARED_MEMORY_BTL "sm"
#define XS_HAS_SESSIONS true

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

#else
#error "xensock needs the headers of Open MPI 4.1 or 5"
#endif

#if OPAL_ENABLE_FT_MPI

#include "ompi/runtime/params.h"

/* So that it is abi_check.c, and not the loader, that refuses another Open MPI. */
#pragma weak ompi_ftmpi_enabled
#define XS_FAULT_TOLERANT (&ompi_ftmpi_enabled != NULL && ompi_ftmpi_enabled)

#else
#define XS_FAULT_TOLERANT false
#endif

#endif
