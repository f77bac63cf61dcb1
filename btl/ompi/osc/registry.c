/* This process's windows, by number. Progress and the helper run for windows only while there are any. */
#include "pending.h"

#include "opal/class/opal_hash_table.h"

/* The component's lock guards these. */
static opal_hash_table_t windows;
static xs_window *last_used; /* or NULL */
static uint32_t last_number;

/* This orders the first window's beginning and the last one's end. They call Open MPI, and so
 * cannot hold the component's lock. */
static pthread_mutex_t lifecycle_lock = PTHREAD_MUTEX_INITIALIZER;
static size_t count; /* of windows; it changes only under both locks */

static void start_progress(void)
{
    static bool has_warned;
    xs_reason why;
    opal_progress_register(xs_osc_progress);
    const bool has_helper = xs_btl->helper_resume(&why);
    if (!has_helper && !has_warned) {
        has_warned = true;
        xs_btl->log("other ranks can use this one's windows only while it is inside MPI, as %s", why.text);
    }
}

void xs_register(xs_window *window)
{
    pthread_mutex_lock(&lifecycle_lock);
    xs_osc_lock();
    if (count == 0) {
        OBJ_CONSTRUCT(&windows, opal_hash_table_t);
        opal_hash_table_init(&windows, 16);
    }
    count++;
    last_number++;
    window->number = last_number;
    const int rc = opal_hash_table_set_value_uint32(&windows, window->number, window);
    xs_abort_unless_allocated(rc == OPAL_SUCCESS);
    xs_osc_unlock();
    if (count == 1) {
        start_progress();
    }
    pthread_mutex_unlock(&lifecycle_lock);
}

static bool is_sending(const xs_window *window)
{
    for (const xs_member *member = window->in_use; member != NULL; member = member->next) {
        if (member->origin.requests.in_flight || member->target.answers.in_flight) {
            return true;
        }
    }
    return false;
}

static void free_members(xs_window *window)
{
    /* With all outboxes broken, no member's end can send anything to another. */
    for (xs_member *member = window->in_use; member != NULL; member = member->next) {
        member->origin.requests.is_broken = true;
        member->target.answers.is_broken = true;
    }
    for (xs_member *member = window->in_use; member != NULL; member = member->next) {
        xs_member_fail(member);
    }
    while (is_sending(window)) {
        xs_make_progress();
    }
    while (window->in_use != NULL) {
        xs_member *member = window->in_use;
        window->in_use = member->next;
        xs_member_free(member);
    }
}

void xs_unregister(xs_window *window)
{
    xs_osc_lock();
    opal_hash_table_remove_value_uint32(&windows, window->number);
    last_used = NULL;
    free_members(window);
    xs_unlock_and_reap();

    pthread_mutex_lock(&lifecycle_lock);
    xs_osc_lock();
    count--;
    if (count == 0) {
        OBJ_DESTRUCT(&windows);
        xs_outboxes_trim();
        xs_pending_trim();
    }
    xs_osc_unlock();
    if (count == 0) {
        xs_btl->helper_pause();
        /* A faulty peer may have been removed by the time of the next window. */
        xs_fail_faulty_peer();
        opal_progress_unregister(xs_osc_progress);
    }
    pthread_mutex_unlock(&lifecycle_lock);
}

xs_window *xs_window_numbered(uint32_t number)
{
    if (OPAL_UNLIKELY(last_used == NULL || last_used->number != number)) {
        void *found = NULL;
        if (count > 0) {
            opal_hash_table_get_value_uint32(&windows, number, &found);
        }
        last_used = found;
    }
    return last_used;
}

void xs_check_all_areas(void)
{
    uint32_t number;
    xs_window *window;
    if (count == 0) {
        return;
    }
    OPAL_HASH_TABLE_FOREACH(number, uint32, window, &windows) {
        xs_sharing_check(window);
    }
}

void xs_fail_members_of(const xs_peer *peer)
{
    uint32_t number;
    xs_window *window;
    if (count == 0) {
        return;
    }
    OPAL_HASH_TABLE_FOREACH(number, uint32, window, &windows) {
        for (xs_member *member = window->in_use; member != NULL; member = member->next) {
            if (member->peer == peer) {
                xs_member_fail(member);
            }
        }
    }
}
