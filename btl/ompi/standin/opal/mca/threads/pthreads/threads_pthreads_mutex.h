/* Open MPI 5 does not install this header, though its installed ones include
 * it. This stands in with what those need. The path names the thread package,
 * so an Open MPI that is configured for another never gets here; the BTL's
 * abi_check.c checks the size of a mutex at load. */
#ifndef XENSOCK_STANDIN_MUTEX_H
#define XENSOCK_STANDIN_MUTEX_H

#include <pthread.h>

#include "opal/class/opal_object.h"
#include "opal/constants.h"

#define opal_thread_internal_mutex_t pthread_mutex_t
#define opal_thread_internal_cond_t pthread_cond_t

#define OPAL_THREAD_INTERNAL_MUTEX_INITIALIZER PTHREAD_MUTEX_INITIALIZER
#define OPAL_THREAD_INTERNAL_COND_INITIALIZER PTHREAD_COND_INITIALIZER

#define opal_thread_internal_cond_signal pthread_cond_signal
#define opal_thread_internal_mutex_lock pthread_mutex_lock
#define opal_thread_internal_mutex_trylock pthread_mutex_trylock
#define opal_thread_internal_mutex_unlock pthread_mutex_unlock

#endif
