/* device swap SIZE...: swaps messages that Open MPI 5 believes to be on a GPU. The processor cannot
 * touch their addresses. Only this file's accelerator can, which keeps the bytes elsewhere. */
#include "opal_config.h"

#include <sys/mman.h>

#include "check.h"

#if OPAL_MAJOR_VERSION >= 5

#include "opal/mca/accelerator/accelerator.h"

enum { HALF = 4 << 20 };

static char *device, *backing;

static int is_on_device(const void *address)
{
    return (uintptr_t) address - (uintptr_t) device < 2 * HALF;
}

static void *reachable(const void *address)
{
    return is_on_device(address) ? backing + ((const char *) address - device) : (void *) address;
}

static int check_address(const void *address, int *device_id, uint64_t *flags)
{
    *device_id = 0;
    *flags = 0;
    return is_on_device(address);
}

static int copy(int to_id, int from_id, void *to, const void *from, size_t size, opal_accelerator_transfer_type_t type)
{
    memmove(reachable(to), reachable(from), size);
    return 0;
}

static void swap_on_device(char **args)
{
    device = mmap(NULL, 2 * HALF, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    backing = (char *) blank(2 * HALF);
    opal_accelerator.check_addr = check_address;
    opal_accelerator.mem_copy = copy;
    opal_accelerator.mem_move = copy;
    for (; *args != NULL; args++) {
        const int size = atoi(*args), peer = 1 - rank;
        memcpy(backing, filled(size, size + rank), size);
        MPI_Sendrecv(device, size, MPI_BYTE, peer, 0, device + HALF, size, MPI_BYTE, peer, 0, WORLD, MPI_STATUS_IGNORE);
        verify(memcpy(blank(size), backing + HALF, size), size, size + peer);
    }
}

int main(int argc, char **argv)
{
    static const scenario scenarios[] = {{"swap", swap_on_device}, {NULL, NULL}};
    return run_scenario(argc, argv, scenarios, MPI_THREAD_SINGLE);
}

#endif
