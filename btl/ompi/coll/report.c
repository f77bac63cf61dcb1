/* The component's lines in the report that btl_xensock_report asks for. */
#include "coll.h"

#include <inttypes.h>

enum { MAX_REASONS = 16 };

struct xs_served xs_served;

void xs_report_declined(const char *why)
{
    static const char *given[MAX_REASONS];
    for (size_t i = 0; xs_btl->reports && i < MAX_REASONS; i++) {
        const char *reason = NULL;
        const bool is_new = __atomic_compare_exchange_n(&given[i], &reason, why, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
        if (is_new) {
            xs_btl->log("leaving a communicator's collectives to Open MPI's own components: %s", why);
        }
        if (is_new || reason == why) {
            return;
        }
    }
}

#define FORMAT(name) " " #name "=%" PRIu64
#define ARGUMENT(name) , xs_served.name

void xs_report_served(void)
{
    const struct xs_served none = {0};
    if (memcmp(&xs_served, &none, sizeof none) != 0) {
        xs_btl->log("collectives:" XS_COLLECTIVES(FORMAT) XS_COLLECTIVES(ARGUMENT));
    }
    xs_served = none;
}
