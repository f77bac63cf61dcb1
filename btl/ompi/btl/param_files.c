/* Reads the raw settings, in the environment and in Open MPI's parameter files. Open MPI says
 * nothing of a name that nobody has registered, and version 5 can forget where a value came from. */
#include "job.h"

#include <unistd.h>

#include "opal/mca/base/mca_base_vari.h"
#include "opal/mca/installdirs/installdirs.h"
#include "opal/util/argv.h"

/* Warns of a misspelt parameter of xensock's. The path is that of its file, or empty for the environment. */
static void check_name(const char *full_name, const char *path)
{
    /* Open MPI also takes a name with its project in front. */
    if (strncmp(full_name, "opal_", strlen("opal_")) == 0) {
        full_name += strlen("opal_");
    }
    if (strncmp(full_name, XS_PREFIX, strlen(XS_PREFIX)) != 0) {
        return;
    }
    const char *nearest = xs_nearest_parameter(full_name + strlen(XS_PREFIX));
    if (nearest != NULL) {
        xs_log("ignoring %s%s%s: there is no such parameter; the nearest is " XS_PREFIX "%s", full_name,
               path[0] != '\0' ? " in " : "", path, nearest);
    }
}

static void check_environment(void)
{
    static const char prefix[] = "OMPI_MCA_";
    for (char **setting = environ; *setting != NULL; setting++) {
        if (strncmp(*setting, prefix, strlen(prefix)) == 0) {
            const char *start = *setting + strlen(prefix);
            char *name = xs_check_alloc(strndup(start, strcspn(start, "=")));
            check_name(name, "");
            free(name);
        }
    }
}

static void check_file(const char *path)
{
    opal_list_t settings;
    OBJ_CONSTRUCT(&settings, opal_list_t);
    mca_base_parse_paramfile(path, &settings);
    mca_base_var_file_value_t *setting;
    OPAL_LIST_FOREACH(setting, &settings, mca_base_var_file_value_t) {
        /* The mpirun of version 5 copies the files into the environment. */
        char *variable = xs_format("OMPI_MCA_%s", setting->mbvfv_var);
        if (getenv(variable) == NULL) {
            check_name(setting->mbvfv_var, path);
        }
        free(variable);
    }
    OPAL_LIST_DESTRUCT(&settings);
}

/* variable is one of Open MPI's lists of files. */
static void check_files(const char *variable)
{
    char *const *list = NULL;
    int index = mca_base_var_find("opal", "mca", "base", variable);
    if (mca_base_var_get_value(index, &list, NULL, NULL) != OPAL_SUCCESS || *list == NULL) {
        return;
    }
    char *copy = xs_check_alloc(strdup(*list));
    char *rest = copy;
    while (rest != NULL) {
        const char *path = strsep(&rest, ",:");
        if (strcmp(path, "none") != 0) {
            check_file(path);
        }
    }
    free(copy);
}

/* One rank on each machine is enough, as machines have files of their own. */
void xs_warn_of_misspelt_parameters(void)
{
    if (opal_process_info.my_local_rank != 0) {
        return;
    }
    check_environment();
    check_files("param_files");
    check_files("envar_file_prefix"); /* those of --tune */
    check_files("override_param_file");
}

static bool is_in_site_file(const char *name, const char *value)
{
    char *path = xs_format("%s/openmpi-mca-params.conf", opal_install_dirs.sysconfdir);
    opal_list_t settings;
    OBJ_CONSTRUCT(&settings, opal_list_t);
    mca_base_parse_paramfile(path, &settings);
    free(path);
    bool found = false;
    mca_base_var_file_value_t *setting;
    OPAL_LIST_FOREACH(setting, &settings, mca_base_var_file_value_t) {
        const bool has_value = setting->mbvfv_value != NULL && strcmp(setting->mbvfv_value, value) == 0;
        found |= has_value && strcmp(setting->mbvfv_var, name) == 0;
    }
    OPAL_LIST_DESTRUCT(&settings);
    return found;
}

bool xs_is_site_default(const char *name, xs_mca_value value)
{
    /* The mpirun of version 5 sets this if it has copied that file into the environment. */
    bool may_be_from_file = value.source != MCA_BASE_VAR_SOURCE_ENV || getenv("OPAL_SYS_PARAMS_GIVEN") != NULL;
    return value.text != NULL && may_be_from_file && is_in_site_file(name, value.text);
}
