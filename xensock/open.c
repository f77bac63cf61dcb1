/* Opens and closes the library's parts, in order. */
#include "engine.h"

struct xs_engine xs_engine = {.lock = PTHREAD_MUTEX_INITIALIZER};

xs_open_result xs_open(const xs_config *config, xs_self *self, xs_reason *why)
{
    static const bool never = false;
    xs_opened opened = {0};
    xs_open_result result = XS_UNAVAILABLE;
    if (xs_start_go(config, why)) {
        /* Go gets a copy, since cgo has no const. */
        xs_config copy = *config;
        result = GO(open, &copy, &opened, why);
    }
    if (result != XS_OPENED) {
        xs_clients_close();
        return result;
    }
    *self = opened.self;
    xs_engine.signals = opened.signals;
    xs_engine.under_valgrind = xs_under_valgrind();
    xs_mark_defined(self->record, self->record_size);
    xs_mark_defined(xs_engine.signals, sizeof *xs_engine.signals);
    xs_engine.gate.threaded = config->threaded != NULL ? config->threaded : &never;
    xs_waits.may_sleep = self->limits.sleeps;
    xs_clients_open();
    return XS_OPENED;
}

void xs_close(void)
{
    xs_helper_close();
    /* Dropping what arrives keeps two ranks from waiting for each other's room. */
    xs_clients_close();
    xs_finish_sends();
    GO(close);
    xs_stop_polling();
    xs_sleep_close();
    xs_sockets_close();
    xs_guarded_close();
    xs_links_close();
}
