/* What the BTL lends to xensock's other components. A process must have only one libxensock, and
 * the BTL's file holds it. Its functions cannot be exported by name, as libxenstore has an xs_open too. */
#ifndef XENSOCK_SERVICE_H
#define XENSOCK_SERVICE_H

#include "series.h"

#include "xensock/xensock.h"

/* The tags at the end of the range are xensock's. Open MPI's own end far below them. */
enum { XS_TAG_COLLECTIVE = MCA_BTL_TAG_MAX - 2, XS_TAG_WINDOW = MCA_BTL_TAG_MAX - 1, XS_TAG_RDMA = MCA_BTL_TAG_MAX };

#define XS_QUOTE(text) #text
#define XS_TEXT_OF(macro) XS_QUOTE(macro)
/* It differs between two builds that must not be mixed. The Makefile derives both parts. */
#define XS_BUILD XS_TEXT_OF(XS_CONFIGURATION) " " XS_TEXT_OF(XS_SERVICE_INTERFACE)

/* The BTL writes this while Open MPI starts or finalizes, with one thread. */
typedef struct {
    const char *build; /* XS_BUILD; it stays the first field */

    bool is_loaded; /* Open MPI has opened the BTL */
    bool is_open;   /* and the BTL has opened libxensock, which all that follows needs */
    xs_limits limits;
    xs_host host;
    xs_caller_gate *gate;
    bool is_asked_for; /* by the user, and not merely by the site */
    bool has_other_btls, reports;
    /* Whether xensock's bid wins for a near peer in another guest, and for one in this rank's own guest. */
    bool carries_other_guests, carries_own_guest;

    /* Has a function called as soon as is_open is set, which is before Open MPI sends what the components
     * have published. There is room for one function, and NULL takes it back. */
    void (*call_when_open)(void (*function)(void));
    /* Whether Open MPI has chosen a PML that uses BTLs. */
    bool (*is_under_pml)(void);
    /* Returns NULL if xensock cannot reach the process. */
    xs_peer *(*peer_of)(opal_proc_t *proc);
    /* Returns what a process that has a peer has published for a component, or NULL. The caller frees it. */
    uint8_t *(*fetch_published)(const mca_base_component_t *component, opal_proc_t *proc, size_t *size);
    /* The same for any process, even one without xensock. It makes no peer. */
    uint8_t *(*fetch_from_any)(const mca_base_component_t *component, opal_process_name_t name, size_t *size);
    /* Has Open MPI choose its BTL for the process, unless it has done so. */
    void (*add_proc)(opal_proc_t *proc);
    /* Whether MPI's messages to the process go through xensock. */
    bool (*carries)(opal_proc_t *proc);
    /* Ends the job, unless that can go on without the peer. */
    void (*fail)(xs_peer *peer);
    void (*log)(const char *format, ...) __attribute__((format(printf, 1, 2)));

    /* These are the functions of xensock.h. */
    __typeof__(xs_attach) *attach;
    __typeof__(xs_send) *send;
    __typeof__(xs_try_send) *try_send;
    __typeof__(xs_poll_peer) *poll_peer;
    __typeof__(xs_is_on_ring) *is_on_ring;
    __typeof__(xs_helper_resume) *helper_resume;
    __typeof__(xs_helper_pause) *helper_pause;
    __typeof__(xs_urge) *urge;
    __typeof__(xs_is_gone) *is_gone;
    __typeof__(xs_area_offer) *area_offer;
    __typeof__(xs_area_map) *area_map;
    __typeof__(xs_area_check) *area_check;
    __typeof__(xs_area_make_private) *area_make_private;
    __typeof__(xs_area_close) *area_close;
    __typeof__(xs_begin_wait) *begin_wait; /* opal_progress may then sleep */
    __typeof__(xs_end_wait) *end_wait;
} xs_service;

#define XS_SERVICE_SYMBOL "mca_btl_xensock_service"

#endif
