/* What the files on the origin's side share. A call goes from calls.c to fast_path.h if it can, and
 * otherwise to operations.c, which hands it to direct.c or, for another process's memory, to issue.c. */
#ifndef XENSOCK_OSC_ORIGIN_H
#define XENSOCK_OSC_ORIGIN_H

#include "pending.h"

/* One of the program's buffers. */
typedef struct {
    xs_buffer buffer;
    ompi_datatype_t *type;
} xs_operand;

/* A call whose arguments have been checked. It moves at least one byte. */
typedef struct {
    xs_kind kind; /* XS_UPDATE, XS_FETCH, XS_GET or XS_COMPARE_SWAP */
    bool is_put;  /* an XS_UPDATE that need not be atomic */
    xs_reduction reduction;
    size_t length;
    xs_operand source, result;
    xs_operand target;        /* its base is an offset in the window */
    xs_buffer expected;       /* of XS_COMPARE_SWAP */
    ompi_request_t **request; /* or NULL; it starts as a completed request, which issue.c may replace */
} xs_operation;

/* operations.c; these take the lock themselves, and a request may be NULL */
int xs_start_put(const void *source, int source_count, ompi_datatype_t *source_type, int rank, ptrdiff_t displacement, int count,
                 ompi_datatype_t *type, ompi_win_t *win, ompi_request_t **request);
int xs_start_get(void *result, int result_count, ompi_datatype_t *result_type, int rank, ptrdiff_t displacement, int count,
                 ompi_datatype_t *type, ompi_win_t *win, ompi_request_t **request);
int xs_start_accumulate(const void *source, int source_count, ompi_datatype_t *source_type, int rank, ptrdiff_t displacement,
                        int count, ompi_datatype_t *type, ompi_op_t *op, ompi_win_t *win, ompi_request_t **request);
int xs_start_fetch(const void *source, int source_count, ompi_datatype_t *source_type, void *result, int result_count,
                   ompi_datatype_t *result_type, int rank, ptrdiff_t displacement, int count, ompi_datatype_t *type,
                   ompi_op_t *op, ompi_win_t *win, ompi_request_t **request);
int xs_start_compare_and_swap(const void *source, const void *expected, void *result, ompi_datatype_t *type, int rank,
                              ptrdiff_t displacement, ompi_win_t *win);

/* direct.c */
/* Carries out an operation on memory that this process can address, and returns an MPI error class. */
int xs_operate_directly(xs_member *member, const xs_operation *operation);

/* issue.c */
/* Sends an operation. It first waits, if many are under way. */
int xs_issue(xs_member *member, const xs_operation *operation);
/* Sends a command that XS_CONFIRM answers. */
void xs_issue_confirmed(xs_member *member, xs_kind kind);
/* Releases the datatype that the target was last sent. */
void xs_forget_layout(xs_member *member);
/* Releases it if the program has freed it, or if it has attributes, whose callbacks would show the delay. */
void xs_forget_unused_layout(xs_member *member);

/* flush.c */
typedef enum { XS_AT_ORIGIN, XS_AT_TARGET } xs_completion;

/* Whether a request has been issued that no answer on its way will confirm. */
static inline bool xs_needs_confirmation(const xs_origin *origin)
{
    const uint64_t last_covered = origin->first != NULL ? origin->last->number : origin->confirmed;
    return origin->issued > last_covered;
}

/* Sends what it takes for the operations so far to complete. */
void xs_flush_begin(xs_member *member, xs_completion completion);
/* Begins a flush, and waits. It returns the error of any operation since the last such call. */
int xs_flush_member(xs_member *member, xs_completion completion);
/* The same for all members. */
int xs_flush_window(xs_window *window, xs_completion completion);

/* A program may poll with calls that never wait, and others' messages must still move. The lock must be free. */
static inline void xs_progress_occasionally(void)
{
    static unsigned calls;
    const unsigned count = __atomic_load_n(&calls, __ATOMIC_RELAXED) + 1;
    __atomic_store_n(&calls, count, __ATOMIC_RELAXED);
    if (OPAL_UNLIKELY(count % 64 == 0 || xs_is_progress_due(xs_btl->gate))) {
        opal_progress();
    }
}

/* Ends a call that synchronises: it releases the lock, and returns the error given. */
static inline int xs_end_sync(int error)
{
    xs_unlock_and_reap();
    xs_progress_occasionally();
    return error;
}

static inline int xs_first_error(int earlier, int later)
{
    return earlier != MPI_SUCCESS ? earlier : later;
}

/* active.c */
void xs_group_forget(xs_group *group);

/* passive.c */
/* Takes the member's share of MPI_Win_lock_all, unless that has been done. Operations may follow at once. */
int xs_join_lock_all(xs_member *member);
/* Ends any passive epoch. */
int xs_unlock_members(xs_window *window);

/* These fill in the entry points of Open MPI's module, which take the lock themselves. */
void xs_set_operations(ompi_osc_base_module_t *module);
void xs_set_active_sync(ompi_osc_base_module_t *module);
void xs_set_passive_sync(ompi_osc_base_module_t *module);

#endif
