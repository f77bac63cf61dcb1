/* Open MPI's component for windows, on top of libxensock.
 *
 * An operation is a command that the target carries out: in its progress, or on libxensock's helper
 * thread while it computes. Only memory that this process can address is used directly: its own, and
 * that which MPI_Win_allocate has given to a rank in this guest (segment.c) or to a neighbour (sharing.c).
 *
 * One lock, the component's, guards all windows and their members, and so makes accumulates on private memory atomic.
 * It comes after registry.c's lock and before libxensock's. Unless a comment says otherwise, the functions below need it held.
 * Code that the helper can reach uses nothing of Open MPI's but the convertor and the operators,
 * since Open MPI locks nothing in a program with one thread.
 *
 * A peer is trusted to describe a datatype truthfully. All else that it sends is checked. */
#ifndef XENSOCK_OSC_WINDOW_H
#define XENSOCK_OSC_WINDOW_H

#include "btl/ompi/common/service.h"

#include "ompi/communicator/communicator.h"
#include "ompi/mca/osc/osc.h"
#include "ompi/request/request.h"
#include "ompi/win/win.h"
#include "opal/runtime/opal_progress.h"

#include "layout.h"
#include "memory.h"
#include "outbox.h"
#include "update.h"
#include "xensock/alloc.h"

/* The error class of a call that has waited for a dead rank. */
#if OPAL_ENABLE_FT_MPI
#define XS_ERR_LOST MPI_ERR_PROC_FAILED
#else
#define XS_ERR_LOST MPI_ERR_OTHER
#endif

typedef struct xs_window xs_window;
typedef struct xs_member xs_member;
typedef struct xs_pending xs_pending;
typedef struct xs_shared_state xs_shared_state;

typedef enum { XS_UNLOCKED, XS_SHARED, XS_EXCLUSIVE } xs_lock_type;

/* This rank as the origin of operations on a member. Requests are numbered from 1. */
typedef struct {
    xs_outbox requests;
    xs_pending *first, *last;       /* the requests that await an answer */
    size_t pending;                 /* how many those are */
    uint64_t issued, confirmed;     /* the last request that was issued, and the last that is known to be complete */
    uint64_t last_fetch, last_long; /* the last that has a result, and the last that went in pieces */
    int error;                      /* for the next call that synchronises */
    xs_pending *last_layout;        /* retains the datatype that the target still has, or is NULL */

    bool in_epoch;                              /* of MPI_Win_lock or MPI_Win_start */
    xs_lock_type lock;                          /* that it has asked for */
    bool awaits_grant, is_queued, has_insisted; /* the stages of waiting for it: see lock_queue.c */
    bool release_is_due;                        /* XS_RELEASE is to be sent once its operations are complete */
    bool is_contended;                          /* as the last XS_QUEUED or XS_GRANT said */
    bool awaits_post;
    unsigned early_posts; /* those that came before MPI_Win_start */
} xs_origin;

/* This rank as the target of a member's operations. */
typedef struct {
    xs_outbox answers;
    xs_layout *layout; /* from the last XS_LAYOUT, or NULL */

    /* The operation whose pieces are arriving. */
    uint64_t remaining;       /* bytes; 0 if there is none */
    bool fetches, is_refused; /* the second if it lies outside the window */
    xs_update update;

    bool has_missed;                       /* XS_MISSED is due */
    bool unlock_is_due, completion_is_due; /* both wait until the data of the member's gets has been sent */
    unsigned completions;                  /* that MPI_Win_wait has not counted yet */
    xs_lock_type held, wanted;             /* this and the next two are lock_queue.c's */
    bool insists;
    xs_member *next_waiter;
    char *deferred; /* the commands that came with the request for the lock, or NULL */
    size_t deferred_size;
    bool is_revoked; /* XS_REVOKE has been sent */
} xs_target;

/* What watch.c knows of a member that this rank waits for. */
typedef struct {
    bool is_listed;
    xs_member *next;
    uint64_t since, due; /* microseconds; since is 0 until the silence is first noticed */
} xs_watch;

/* A rank of the window, which may be this one. It is made on first use. */
struct xs_member {
    xs_window *window;
    xs_member *next;
    int rank;
    bool is_lost;   /* it has died, or broken the protocol */
    xs_peer *peer;  /* NULL for this rank */
    bool is_direct; /* its memory is at base */
    char *base;
    xs_shared_state *shared; /* NULL unless it is direct, and its memory is in a segment or an area */
    xs_area *area;           /* the mapping of a neighbour's memory, or NULL */
    bool may_join;           /* it has offered an area, which this rank has yet to try */
    xs_origin origin;
    xs_target target;
    xs_watch watch;
};

/* A random value, which a rank writes into its area. */
typedef struct {
    uint8_t bytes[16];
} xs_proof;

/* What each rank tells the others when the window is made. */
typedef struct {
    uint64_t size, alignment;
    uint32_t disp_unit, number;
    xs_area_ticket ticket;
    xs_proof proof;
} xs_rank_info;

/* Memory that the component has mapped for MPI_Win_allocate. */
typedef struct {
    char *start; /* or NULL */
    size_t size;
    size_t *offsets; /* of each rank's memory if all ranks share the mapping, and otherwise NULL */
} xs_segment;

/* This rank's part in the areas of a window. All is NULL unless the window is allocated, and spans several guests. */
typedef struct {
    xs_peer **peers;        /* by rank, for the helper, which cannot ask Open MPI */
    xs_area *area;          /* this rank's memory, or NULL */
    xs_shared_state *state; /* in that area, also after it has become private */
    bool has_warned;        /* that the area could not become private */
} xs_sharing;

typedef enum {
    XS_NO_EPOCH,
    XS_AFTER_FENCE, /* an operation would make it XS_FENCED, and a lock or a start may still end it */
    XS_FENCED,
    XS_STARTED,
    XS_LOCKED,
    XS_LOCKED_ALL
} xs_epoch;

/* Who holds the lock on this rank's memory, and who waits for it. */
typedef struct {
    unsigned holders; /* this and the next are unused if the memory is an area, whose state says who holds the lock */
    bool is_exclusive;
    xs_member *first_waiter, *last_waiter;
    bool is_granting; /* it keeps grant_to_waiters from calling itself */
} xs_lock_queue;

/* One of the program's groups, which is retained, and its ranks in the window. */
typedef struct {
    ompi_group_t *group;
    int *ranks;
    int size;
} xs_group;

struct xs_window {
    ompi_osc_base_module_t module;
    ompi_win_t *win;
    ompi_communicator_t *comm; /* the component's own */
    uint32_t number;           /* by which this process knows it; none is used twice */
    int rank, size;
    xs_rank_info *ranks;
    xs_member **members; /* by rank */
    xs_member *in_use;   /* a list of those that are not NULL */
    xs_memory memory;
    xs_segment segment;
    xs_sharing sharing;
    xs_lock_queue lock;

    xs_epoch access;  /* this rank's access epoch */
    unsigned locks;   /* how many it holds under XS_LOCKED */
    bool skips_locks; /* XS_LOCKED_ALL with MPI_MODE_NOCHECK */
    xs_group targets; /* of XS_STARTED */

    bool is_exposed; /* by MPI_Win_post */
    xs_group origins;
    int origins_done; /* the first so many have completed */
};

/* Whether all ranks' memory lies in one segment. */
static inline bool xs_is_shared(const xs_window *window)
{
    return window->segment.offsets != NULL;
}

static inline bool xs_is_in_one_guest(const xs_window *window)
{
    return !ompi_group_have_remote_peers(window->comm->c_local_group);
}

static inline bool xs_is_between_epochs(const xs_window *window)
{
    return window->access == XS_NO_EPOCH || window->access == XS_AFTER_FENCE;
}

static inline bool xs_is_passive(const xs_window *window)
{
    return window->access == XS_LOCKED || window->access == XS_LOCKED_ALL;
}

static inline xs_window *xs_window_of(const ompi_win_t *win)
{
    return (xs_window *) win->w_osc_module;
}

/* component.c */
extern const xs_service *xs_btl;
__attribute__((visibility("default"))) extern ompi_osc_base_component_t mca_osc_xensock_component;

/* The lock is not recursive. */
extern struct xs_osc_lock {
    pthread_mutex_t mutex;
    xs_lock_token token; /* written by whoever has just taken the lock */
} xs_osc;

static inline void xs_osc_lock(void)
{
    xs_osc.token = xs_enter(xs_btl->gate, &xs_osc.mutex);
}

static inline void xs_osc_unlock(void)
{
    xs_leave(xs_btl->gate, &xs_osc.mutex, xs_osc.token);
}

/* query.c; without the lock */
int xs_publish_protocol(void);
bool xs_has_rdma_network(void);
int xs_query(ompi_win_t *win, void **base, size_t size, int disp_unit, ompi_communicator_t *comm, opal_info_t *info, int flavor);

/* window.c; without the lock */
int xs_window_create(ompi_win_t *win, void **base, size_t size, int disp_unit, ompi_communicator_t *comm, opal_info_t *info,
                     int flavor, int *model);
/* These two are collective, and return an MPI error code. */
int xs_barrier(const xs_window *window);
int xs_allreduce(ompi_communicator_t *comm, int *value, ompi_op_t *op);

/* registry.c */
/* These two take the lock themselves. The first gives the window its number. */
void xs_register(xs_window *window);
void xs_unregister(xs_window *window);
/* Returns NULL if there is no such window. */
xs_window *xs_window_numbered(uint32_t number);
/* Calls xs_member_fail for the peer's member in every window. */
void xs_fail_members_of(const xs_peer *peer);
/* Calls xs_sharing_check for every window. */
void xs_check_all_areas(void);

/* info.c; without the lock */
void xs_subscribe_to_info(ompi_win_t *win);

/* segment.c; without the lock */
/* Allocates the rank's memory, and returns whether it could. This is collective if all ranks are in one guest. */
bool xs_segment_open(xs_window *window);
void xs_segment_close(xs_segment *segment);
/* Sets where the member's memory and state lie, if the segment is shared. */
void xs_segment_locate(const xs_segment *segment, xs_member *member);

/* sharing.c */
/* Makes the rank's memory an area if it can, and fills in the ticket. This and the next are without the lock. */
void xs_sharing_open(xs_window *window, xs_rank_info *own);
void xs_sharing_close(xs_sharing *sharing);
/* Whether the rank may be a neighbour, and its memory is an area. */
bool xs_is_on_offer(const xs_window *window, int rank);
/* Makes the member direct if it can. This must come before the first request to it. */
void xs_sharing_join(xs_member *member);
void xs_sharing_leave_all(xs_window *window);
void xs_handle_revocation(xs_member *member);
/* Takes the next steps out of the areas that are no longer fit. */
void xs_sharing_check(xs_window *window);

/* member.c */
/* This is not for the helper, and Open MPI may run its progress in it. So the lock must be free. */
xs_peer *xs_peer_at(const xs_window *window, int rank);
xs_member *xs_member_create(xs_window *window, int rank, xs_peer *peer);
xs_member *xs_member_look_up(xs_window *window, int rank);
/* Returns another rank of a window that has areas. The helper may call this. */
xs_member *xs_neighbour_at(xs_window *window, int rank);
/* Marks the member as lost, fails all that waits for it, and releases its lock. */
void xs_member_fail(xs_member *member);
/* These two also ask Open MPI, and so are not for the helper. The second loses a member that it finds dead. */
bool xs_is_rank_dead(const xs_window *window, int rank);
bool xs_member_is_alive(xs_member *member);
void xs_member_free(xs_member *member);

/* This is not for the helper. It may release the lock meanwhile. */
static inline xs_member *xs_member_at(xs_window *window, int rank)
{
    xs_member *member = window->members[rank];
    return OPAL_LIKELY(member != NULL && !member->may_join) ? member : xs_member_look_up(window, rank);
}

/* watch.c */
/* Has progress send the member's batch, and urge it while an answer is late. */
void xs_watch_member(xs_member *member);
void xs_watch_forget(xs_member *member);
/* Open MPI calls this while there are windows, without the lock. */
int xs_osc_progress(void);
/* Runs Open MPI's progress once, and releases the lock meanwhile. Between begin_wait and end_wait, it may sleep. */
void xs_make_progress(void);
/* The same, but then returns whether the member is still there. */
bool xs_wait_for(xs_member *member);
uint64_t xs_microseconds(void);
/* For so long, a shared lock lets exclusive ones that are already waiting go first. */
enum { XS_YIELD_TO_WRITERS_US = 1000 };

/* Notes that the member has responded, so that its silence is timed afresh. */
static inline void xs_watch_reset(xs_member *member)
{
    member->watch.since = 0;
}

/* receive.c */
extern xs_client xs_window_client;
/* Carries out the commands that have waited for the member's lock, and sends the answers. */
void xs_handle_deferred(xs_member *member);
/* A peer that has broken the protocol. The helper must not end the job, so the next progress does. */
extern xs_peer *xs_faulty_peer;
/* Tells the BTL of that peer, if there is one. The caller must not hold the lock. */
void xs_fail_faulty_peer(void);

/* target.c and answers.c; these two return false for a command that no xensock sends */
bool xs_handle_request(xs_member *member, xs_command command, const char *payload);
bool xs_handle_answer(xs_member *member, xs_command command, const char *payload);
void xs_handle_grant(xs_member *member, bool is_contended);
void xs_handle_post(xs_member *member);
void xs_origin_abandon(xs_member *member);
void xs_target_close(xs_target *target);

/* lock_queue.c */
void xs_lock_request(xs_member *member, xs_lock_type type);
void xs_lock_insist(xs_member *member);
/* Gives up what the member holds, or waits for, and passes the lock on if it is free. */
void xs_lock_release(xs_member *member);

#endif
