/* Finds the BTL, and looks at the machine, for the osc and coll components. */
#include "client.h"

#include <dlfcn.h>
#include <glob.h>

#include "mca.h"
#include "xensock/print.h"

const xs_service *xs_find_service(const char *file)
{
    const xs_service *service = dlsym(RTLD_DEFAULT, XS_SERVICE_SYMBOL);
    if (service == NULL) {
        return NULL;
    }
    if (strcmp(service->build, XS_BUILD) != 0) {
        if (xs_is_first_rank_here()) {
            xs_print("xensock: not loaded: %s and mca_btl_xensock.so are from different builds; "
                     "install all of xensock's files again\n", file);
        }
        return NULL;
    }
    return service->is_loaded ? service : NULL;
}

bool xs_has_rdma_device(void)
{
    glob_t devices;
    const bool found = glob("/sys/class/infiniband/*", 0, NULL, &devices) == 0;
    globfree(&devices);
    return found;
}
