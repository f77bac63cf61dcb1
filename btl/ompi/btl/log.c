/* Messages for the user. */
#include "job.h"

#include <limits.h>
#include <stdarg.h>
#include <unistd.h>

#include "ompi/proc/proc.h"

char *xs_format(const char *format, ...)
{
    char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    const int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    xs_abort_unless_allocated(length >= 0);
    return text;
}

static void print_line(const char *format, va_list arguments)
{
    char host[HOST_NAME_MAX + 1] = "";
    char text[2 * sizeof(xs_reason)];
    gethostname(host, HOST_NAME_MAX);
    vsnprintf(text, sizeof text, format, arguments);
    xs_print("xensock: rank %u on %s: %s\n", OPAL_PROC_MY_NAME.vpid, host, text);
}

void xs_log(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_line(format, arguments);
    va_end(arguments);
}

void xs_abort_init(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_line(format, arguments);
    va_end(arguments);
    /* Under ULFM, the other ranks would wait in MPI_Init for one that merely exits. */
    ompi_rte_abort(EXIT_FAILURE, NULL);
    _exit(EXIT_FAILURE);
}

xs_description xs_describe(const opal_proc_t *proc)
{
    xs_description description;
    const opal_process_name_t name = proc->proc_name;
    char *host = xs_host_name(proc);
    char job[32] = "";
    if (name.jobid != OPAL_PROC_MY_NAME.jobid) {
        snprintf(job, sizeof job, " of job [%u,%u]", name.jobid >> 16, name.jobid & 0xffff);
    }
    snprintf(description.text, sizeof description.text, "rank %u%s on %s", name.vpid, job, host);
    free(host);
    return description;
}
