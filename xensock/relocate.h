/* Replaces a mapping with private memory while the program's threads go on using it. */
#ifndef XENSOCK_RELOCATE_H
#define XENSOCK_RELOCATE_H

#include "xensock.h"

/* Whether xs_relocate would work in this process now. If not, it fills in why. It stops no thread. */
bool xs_can_relocate(xs_reason *why);

/* Puts private memory in the place of the whole mapping, and keeps the contents of the part of it that is given.
 * Both begin and end at pages. No thread's load or store goes wrong meanwhile. A failure changes nothing, and a
 * later call may succeed.
 *
 * The other threads stand still while the kept part is read once. relocate_pause.h says what they can notice of that.
 * Only this process's threads are stopped, so a device or another process must not be writing to the mapping. */
bool xs_relocate(void *mapping, size_t mapping_size, const void *kept, size_t kept_size, xs_reason *why);

#endif
