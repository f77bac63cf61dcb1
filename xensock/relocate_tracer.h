/* The tracer, a short-lived child that shares the process's memory and stops its threads with ptrace. */
#ifndef XENSOCK_RELOCATE_TRACER_H
#define XENSOCK_RELOCATE_TRACER_H

#include <sys/types.h>

enum { XS_TRACER_PATIENCE_S = 1 }; /* how long it waits for all threads to stop */

typedef enum {
    XS_TRACER_KILLED, /* it has not said how it ended */
    XS_TRACER_DONE,
    XS_TRACER_REFUSED, /* the kernel does not let it trace a thread */
    XS_TRACER_TIMED_OUT
} xs_tracer_outcome;

typedef struct {
    pid_t process, caller; /* the caller is the thread that waits for the tracer */
    int threads;           /* a descriptor of /proc/self/task */
    /* What to run once the threads have stopped. If it is NULL, the tracer only tries whether it may trace the caller. */
    void (*function)(void *);
    void *argument;

    /* The tracer fills these in. */
    xs_tracer_outcome outcome;
    pid_t thread; /* that it failed on */
    int error;    /* of a refusal */
} xs_tracer;

/* The tracer's main function, for clone. All signals must be blocked, and the caller must sleep until it has ended. */
int xs_tracer_main(void *tracer);

#endif
