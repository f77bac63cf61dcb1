/* The BTL's decisions about a job: whether to start, which PML to prefer, and what to report. None of this needs Go. */
#ifndef XENSOCK_JOB_H
#define XENSOCK_JOB_H

#include "btl_xensock.h"

#include "opal/mca/btl/base/base.h"

#include "btl/ompi/common/mca.h"

/* It is set when Open MPI opens the component, and does not change. */
extern struct xs_job {
    uint32_t ranks, local_ranks;
    bool named;             /* the btl parameter lists xensock */
    bool named_by_user;     /* and that is not merely the site's setting */
    bool required, reports; /* the parameters of those names */
    /* Which of Open MPI's own BTLs are selected. */
    bool has_tcp, has_shared_memory, has_others;
} xs_job;

/* job.c */
void xs_job_open(void);
/* Whether the job's ranks are all on this machine, and nothing else calls for xensock. */
bool xs_is_needless(void);
/* Whether the job could do without xensock, and has not asked for it. */
bool xs_is_optional(void);
typedef enum { XS_WITHIN_MACHINE, XS_BETWEEN_MACHINES } xs_reach;
/* Returns the module of that kind with the highest bid among other BTLs, or NULL. They must all have started. */
mca_btl_base_selected_module_t *xs_best_other_btl(xs_reach reach);

/* log.c */
#define XS_ENDING_FOR_SHM "ending the job, as require_shm is set: "
/* Returns a formatted string, which the caller frees. */
char *xs_format(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Prints a line on standard error, under this rank's name. */
void xs_log(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Says why, and has mpirun end the job. It is for MPI_Init, before there is a PML to tell. */
void xs_abort_init(const char *format, ...) __attribute__((format(printf, 1, 2), noreturn));
/* A process as people are told of it: "rank 1 on vm2", with the job if that is another. */
typedef struct {
    char text[384];
} xs_description;
xs_description xs_describe(const opal_proc_t *proc);

/* parameters.c */
int xs_register_parameters(void);
void xs_read_tcp_parameters(void);
/* Calls xs_open with the job's parameters. */
xs_open_result xs_open_library(xs_self *self, xs_reason *why);

/* param_files.c */
void xs_warn_of_misspelt_parameters(void);
/* Whether a parameter has that value only because Open MPI's system-wide file says so. */
bool xs_is_site_default(const char *name, xs_mca_value value);

/* abi_check.c */
bool xs_built_for_this_open_mpi(xs_reason *why);

/* pml.c */
void xs_pml_open(void);
void xs_pml_close(void);
/* Open MPI must have chosen its PML. */
bool xs_pml_uses_btls(void);

/* fallback.c */
/* Under require_shm, ends the job if another BTL could take peers to its network. */
void xs_check_exclusivity(void);
/* These note a peer that goes to another BTL: it has no record, or xensock's bid has lost. */
void xs_note_absent(opal_proc_t *proc, const char *why);
void xs_note_outbid(opal_proc_t *proc, const xs_endpoint *endpoint);
/* Prints the report's lines for those peers, and forgets them. */
void xs_report_fallbacks(void);

#endif
