/* Checks that xensock is in the Open MPI that it was built for. */
#include "job.h"

#include "ompi/communicator/communicator.h"
#include "ompi/mca/bml/bml.h"
#include "opal/runtime/opal.h"

/* scripts/install-component looks for these words in the file. */
static const char installation[] __attribute__((used)) = "xensock was built for the Open MPI in " XS_INSTALLATION;

static bool same_series(const char *a, const char *b)
{
    int a_major, a_minor, b_major, b_minor;
    if (sscanf(a, "%d.%d", &a_major, &a_minor) != 2 || sscanf(b, "%d.%d", &b_major, &b_minor) != 2) {
        return strcmp(a, b) == 0; /* a vendor's own name for its build */
    }
    return a_major == b_major && a_minor == b_minor;
}

#define SAME_SIZE(type) (OBJ_CLASS(type)->cls_sizeof == sizeof(type))

/* Debugging, CUDA and the thread package each change what the BTL shares
 * with Open MPI, and the headers may come from a tree with other options. */
static bool same_configuration(void)
{
    extern bool opal_built_with_cuda_support; /* its header differs between the series */
    if (opal_built_with_cuda_support != OPAL_CUDA_SUPPORT) {
        return false;
    }
#if BTL_VERSION >= 330
    /* Each thread package has its own locks, and this is a name from the POSIX one. */
    extern void (*opal_threads_pthreads_yield_fn)(void) __attribute__((weak));
    const bool built_for_pthreads = strstr(MCA_threads_mutex_base_include_HEADER, "/pthreads/") != NULL;
    if (built_for_pthreads != (&opal_threads_pthreads_yield_fn != NULL)) {
        return false;
    }
#endif
    /* The communicator has changed within a series too, in 5.0.7. */
    return SAME_SIZE(mca_btl_base_descriptor_t) && SAME_SIZE(opal_mutex_t) && SAME_SIZE(opal_free_list_t) &&
           SAME_SIZE(opal_convertor_t) && SAME_SIZE(opal_proc_t) && SAME_SIZE(ompi_proc_t) &&
           SAME_SIZE(ompi_communicator_t) && SAME_SIZE(mca_bml_base_endpoint_t);
}

/* Open MPI's loader takes any BTL, though the interface changes with the series. */
bool xs_built_for_this_open_mpi(xs_reason *why)
{
    bool series = same_series(OPAL_IDENT_STRING, opal_version_string);
    if (series && same_configuration()) {
        return true;
    }
    return xs_set_reason(why, "it was built for Open MPI %s, and this is Open MPI %s%s; "
                         "build it again with this installation's mpicc (make component MPICC=...)",
                         OPAL_IDENT_STRING, opal_version_string, series ? ", configured differently" : "");
}
