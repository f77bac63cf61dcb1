/* Reading Open MPI's parameters and variables. Nothing here differs between its series, so it is
 * safe in an Open MPI that the file was not built for. */
#ifndef XENSOCK_MCA_H
#define XENSOCK_MCA_H

#include "opal_config.h"

#include "opal/mca/base/mca_base_var.h"

#define XS_PREFIX "btl_xensock_"

/* The parts of a parameter's name. */
typedef struct {
    const char *project, *framework, *component, *variable;
} xs_mca_name;

typedef struct {
    char *text; /* NULL unless someone has set it; the caller frees it */
    mca_base_var_source_t source;
} xs_mca_value;

/* Reads a string or an int, also if Open MPI has not loaded the component that it belongs to. */
xs_mca_value xs_mca_read(xs_mca_name name, mca_base_var_type_t type);

/* Reads a framework's selection of components, such as the value of "--mca btl". */
xs_mca_value xs_mca_selection(const char *project, const char *framework);
/* Whether a framework's selection names the components to use, and not those to leave out. */
bool xs_is_list(const char *selection);
/* Whether a framework's selection, such as "a,b" or "^c", lets a component in. */
bool xs_selects(const char *selection, const char *component);

/* Reads one of xensock's own parameters that is either yes or no. */
bool xs_mca_is_on(const char *name);

/* This is also true where no mpirun has said which rank this is. */
bool xs_is_first_rank_here(void);

#endif
