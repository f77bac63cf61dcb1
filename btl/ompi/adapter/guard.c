/* Checks that xensock is in the Open MPI, and under the PML, that it needs. */
#include "xensock.h"

#include <stdio.h>
#include <string.h>

#include "ompi/mca/pml/base/base.h"
#include "opal/datatype/opal_convertor.h"
#include "opal/mca/btl/base/base.h"
#include "opal/runtime/opal.h"
#include "opal/runtime/opal_progress.h"
#include "opal/util/argv.h"

/* It is in libmpi, which Open MPI's own tools may not have loaded. */
#pragma weak mca_pml_base_selected_component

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

/* Debugging, CUDA and the thread package each change what the adapter shares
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
    return SAME_SIZE(mca_btl_base_descriptor_t) && SAME_SIZE(opal_mutex_t) && SAME_SIZE(opal_free_list_t) &&
           SAME_SIZE(opal_convertor_t) && SAME_SIZE(opal_proc_t);
}

/* Open MPI's loader takes any BTL, though the interface changes with the series. */
bool xs_built_for_this_open_mpi(void)
{
    bool series = same_series(OPAL_IDENT_STRING, opal_version_string);
    if (series && same_configuration()) {
        return true;
    }
    fprintf(stderr,
            "xensock: not loaded: it was built for Open MPI %s, and this is Open MPI %s%s; "
            "build it again with this installation's mpicc (make component MPICC=...)\n",
            OPAL_IDENT_STRING, opal_version_string, series ? ", configured differently" : "");
    return false;
}

bool xs_asked_for(void)
{
    const char *selection = opal_btl_base_framework.framework_selection;
    if (selection == NULL || selection[0] == '^') {
        return false;
    }
    bool found = false;
    char **names = opal_argv_split(selection, ',');
    for (char **name = names; name != NULL && *name != NULL; name++) {
        found = found || strcmp(*name, "xensock") == 0;
    }
    opal_argv_free(names);
    return found;
}

/* The PML is chosen after the BTLs have started, and any but ob1 never calls
 * them. So this runs as a progress function until it has seen the choice. */
int xs_check_pml(void)
{
    static int32_t checked;
    if (&mca_pml_base_selected_component == NULL) {
        return 0;
    }
    const char *pml = mca_pml_base_selected_component.pmlm_version.mca_component_name;
    if (pml[0] == '\0' || __atomic_exchange_n(&checked, 1, __ATOMIC_RELAXED)) {
        return 0;
    }
    opal_progress_unregister(xs_check_pml);
    if (strcmp(pml, "ob1") != 0 && xs_asked_for() && OPAL_PROC_MY_NAME.vpid == 0) {
        fprintf(stderr, "xensock: not in use: Open MPI chose the %s PML, which bypasses every BTL; add --mca pml ob1\n",
                pml);
    }
    return 0;
}
