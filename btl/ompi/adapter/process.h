/* What runtime.c needs of fork.c. */
#ifndef XENSOCK_PROCESS_H
#define XENSOCK_PROCESS_H

#include "xensock.h"

void xs_watch_forks(int signal_number);

#endif
