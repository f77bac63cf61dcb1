/* A window's info keys. Each is a promise of the program's, so ignoring one is always right.
 * MPI_Win_get_info shows only the keys that somebody has subscribed to. */
#include "window.h"

#include "opal/util/info_subscriber.h"

static xs_info_text accept_any(opal_infosubscriber_t *object, xs_info_text key, xs_info_text value)
{
    return value;
}

static xs_info_text accept_truth(opal_infosubscriber_t *object, xs_info_text key, xs_info_text value)
{
    return opal_str_to_bool(value) ? "true" : "false";
}

/* Open MPI itself refuses a lock on a window with this flag. */
static xs_info_text accept_no_locks(opal_infosubscriber_t *object, xs_info_text key, xs_info_text value)
{
    ompi_win_t *win = (ompi_win_t *) object;
    if (opal_str_to_bool(value)) {
        win->w_flags |= OMPI_WIN_NO_LOCKS;
    } else {
        win->w_flags &= ~OMPI_WIN_NO_LOCKS;
    }
    return accept_truth(object, key, value);
}

void xs_subscribe_to_info(ompi_win_t *win)
{
    opal_infosubscribe_subscribe(&win->super, "no_locks", "false", accept_no_locks);
    opal_infosubscribe_subscribe(&win->super, "accumulate_ordering", "rar,raw,war,waw", accept_any);
    opal_infosubscribe_subscribe(&win->super, "accumulate_ops", "same_op_no_op", accept_any);
    opal_infosubscribe_subscribe(&win->super, "same_size", "false", accept_truth);
    opal_infosubscribe_subscribe(&win->super, "same_disp_unit", "false", accept_truth);
}
