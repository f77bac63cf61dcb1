/* Passes Open MPI's parameters to libxensock. Each of xensock's own is a string to Open MPI. */
#include "job.h"

#include <sys/param.h>
#include <unistd.h>

#include "opal/mca/base/base.h"

enum { MAX_PARAMETERS = 64 };
static char *values[MAX_PARAMETERS];

int xs_register_parameters(void)
{
    for (size_t i = 0; i < MAX_PARAMETERS && xs_parameters[i].name != NULL; i++) {
        const xs_parameter *p = &xs_parameters[i];
        values[i] = (char *) p->initial; /* Open MPI puts a copy in its place */
        mca_base_var_flag_t flags = p->help == NULL ? MCA_BASE_VAR_FLAG_INTERNAL : 0;
        int index = mca_base_component_var_register(&mca_btl_xensock_component.btl_version, p->name, p->help,
                                                    MCA_BASE_VAR_TYPE_STRING, NULL, 0, flags, OPAL_INFO_LVL_1,
                                                    MCA_BASE_VAR_SCOPE_READONLY, &values[i]);
        if (index < 0) {
            return index;
        }
    }
    return OPAL_SUCCESS;
}

enum { TCP_INCLUDE, TCP_EXCLUDE, TCP_PORT_MIN, TCP_PORT_RANGE, TCP_PARAMETERS };

static const struct {
    const char *name;
    mca_base_var_type_t type;
} tcp_parameters[TCP_PARAMETERS] = {
    [TCP_INCLUDE] = {"btl_tcp_if_include", MCA_BASE_VAR_TYPE_STRING},
    [TCP_EXCLUDE] = {"btl_tcp_if_exclude", MCA_BASE_VAR_TYPE_STRING},
    [TCP_PORT_MIN] = {"btl_tcp_port_min_v4", MCA_BASE_VAR_TYPE_INT},
    [TCP_PORT_RANGE] = {"btl_tcp_port_range_v4", MCA_BASE_VAR_TYPE_INT},
};

static char *tcp_values[TCP_PARAMETERS];

/* The tcp BTL rewrites its lists when it starts, so they are read before. */
void xs_read_tcp_parameters(void)
{
    for (int i = 0; i < TCP_PARAMETERS; i++) {
        const xs_mca_name name = {"opal", "btl", "tcp", tcp_parameters[i].name + strlen("btl_tcp_")};
        free(tcp_values[i]);
        tcp_values[i] = xs_mca_read(name, tcp_parameters[i].type).text;
    }
}

/* Each rank's tcp BTL takes one of the site's ports, and fails if xensock has taken the last. Other
 * jobs share the range, so an optional xensock wants room for them: two ranks on every CPU. */
static long ports_needed(void)
{
    const long ranks = xs_job.local_ranks;
    const long cpus = sysconf(_SC_NPROCESSORS_CONF);
    return xs_is_optional() ? 2 * 2 * MAX(ranks, cpus) : 2 * ranks;
}

static bool leaves_ports_for_tcp(xs_reason *why)
{
    const char *range = tcp_values[TCP_PORT_RANGE];
    xs_mca_value own = xs_mca_read((xs_mca_name){"opal", "btl", "xensock", "port_min"}, MCA_BASE_VAR_TYPE_STRING);
    bool shares_ports = xs_job.has_tcp && range != NULL && (own.text == NULL || own.text[0] == '\0');
    free(own.text);
    if (!shares_ports || xs_job.required || atol(range) >= ports_needed()) {
        return true;
    }
    return xs_set_reason(why, "btl_tcp_port_range_v4 is %s, and the tcp BTL and xensock need %ld ports on this "
                         "machine (raise it, or set " XS_PREFIX "port_min)", range, ports_needed());
}

xs_open_result xs_open_library(xs_self *self, xs_reason *why)
{
    if (!leaves_ports_for_tcp(why)) {
        return XS_UNAVAILABLE;
    }
    xs_setting settings[MAX_PARAMETERS + TCP_PARAMETERS];
    size_t count = 0;
    for (; count < MAX_PARAMETERS && xs_parameters[count].name != NULL; count++) {
        settings[count] = (xs_setting){xs_parameters[count].name, values[count]};
    }
    for (int i = 0; i < TCP_PARAMETERS; i++) {
        settings[count + i] = (xs_setting){tcp_parameters[i].name, tcp_values[i]};
    }
    const xs_config config = {
        .self = {OPAL_PROC_MY_NAME.jobid, OPAL_PROC_MY_NAME.vpid},
        .ranks = xs_job.ranks,
        .local_ranks = xs_job.local_ranks,
        .optional = xs_is_optional(),
        .threaded = &opal_uses_threads,
        .settings = settings,
        .setting_count = count + TCP_PARAMETERS,
        /* A rank that starts a session can be given the record of its peer's previous one. PMIx keeps that, and
         * the fence that should wait for the new one is optional, and can end early once a rank has finalized. */
        .keeps_record = XS_HAS_SESSIONS,
    };
    return xs_open(&config, self, why);
}
