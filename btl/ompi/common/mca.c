/* Reads Open MPI's parameters, whether or not their owners have registered them. */
#include "mca.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "opal/constants.h"
#include "opal/util/argv.h"

#include "xensock/xensock.h"

static xs_mca_value read_registered(int index)
{
    xs_mca_value value = {NULL, MCA_BASE_VAR_SOURCE_DEFAULT};
    const mca_base_var_t *variable;
    const mca_base_var_storage_t *storage;
    if (mca_base_var_get(index, &variable) != OPAL_SUCCESS ||
        mca_base_var_get_value(index, &storage, &value.source, NULL) != OPAL_SUCCESS ||
        value.source == MCA_BASE_VAR_SOURCE_DEFAULT) {
        return value;
    }
    if (variable->mbv_type == MCA_BASE_VAR_TYPE_INT) {
        char digits[sizeof "-2147483648"];
        snprintf(digits, sizeof digits, "%d", storage->intval);
        value.text = strdup(digits);
    } else if (variable->mbv_type == MCA_BASE_VAR_TYPE_STRING && storage->stringval != NULL) {
        value.text = strdup(storage->stringval);
    }
    return value;
}

/* Open MPI looks for a value only when a parameter is registered. Its owner may still register it afterwards. */
xs_mca_value xs_mca_read(xs_mca_name name, mca_base_var_type_t type)
{
    int index = mca_base_var_find(name.project, name.framework, name.component, name.variable);
    if (index >= 0) {
        return read_registered(index);
    }
    mca_base_var_storage_t storage = {0};
    index = mca_base_var_register(name.project, name.framework, name.component, name.variable, NULL, type, NULL, 0,
                                  MCA_BASE_VAR_FLAG_SETTABLE, OPAL_INFO_LVL_2, MCA_BASE_VAR_SCOPE_ALL_EQ, &storage);
    xs_mca_value value = read_registered(index);
    mca_base_var_deregister(index);
    return value;
}

xs_mca_value xs_mca_selection(const char *project, const char *framework)
{
    return xs_mca_read((xs_mca_name){project, framework, NULL, NULL}, MCA_BASE_VAR_TYPE_STRING);
}

bool xs_is_list(const char *selection)
{
    return selection != NULL && selection[0] != '\0' && selection[0] != '^';
}

bool xs_selects(const char *selection, const char *component)
{
    if (selection == NULL || selection[0] == '\0') {
        return true;
    }
    bool excludes = selection[0] == '^';
    bool listed = false;
    char **names = opal_argv_split(selection + strspn(selection, "^"), ',');
    for (char **name = names; name != NULL && *name != NULL; name++) {
        listed = listed || strcmp(*name, component) == 0;
    }
    opal_argv_free(names);
    return listed != excludes;
}

bool xs_mca_is_on(const char *name)
{
    xs_mca_value value = xs_mca_read((xs_mca_name){"opal", "btl", "xensock", name}, MCA_BASE_VAR_TYPE_STRING);
    bool on = xs_is_on(value.text);
    free(value.text);
    return on;
}

bool xs_is_first_rank_here(void)
{
    const char *rank = getenv("OMPI_COMM_WORLD_LOCAL_RANK");
    return rank == NULL || strcmp(rank, "0") == 0;
}
