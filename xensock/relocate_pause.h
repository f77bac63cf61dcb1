/* Runs a function while all of the process's threads stand still. This needs no privilege and no signal handler.
 *
 * The threads notice no more than they would of SIGSTOP and SIGCONT: a blocking call that has moved a part of its
 * bytes through a pipe or a socket returns that count. On x86-64, a call that would fail with EINTR starts again
 * instead, with its whole timeout. */
#ifndef XENSOCK_RELOCATE_PAUSE_H
#define XENSOCK_RELOCATE_PAUSE_H

#include "xensock.h"

/* Whether xs_run_paused would work now. If not, it fills in why. */
bool xs_can_pause(xs_reason *why);

/* Returns true if the function has run to its end. It runs in another process, which shares this one's memory and
 * may be killed at any point. A stopped thread may hold any lock, even the dynamic linker's. So the function may
 * call only syscall, and such functions as memcpy if this library has called them before. */
bool xs_run_paused(void (*function)(void *), void *argument, xs_reason *why);

#endif
