/* All that libxensock-go.so offers. It is one table, so that nothing is linked against that file. */
#ifndef XENSOCK_TABLE_H
#define XENSOCK_TABLE_H

#include <pthread.h>
#include <signal.h>
#include <stdbool.h>

#include "xensock_go.h"

#define XS_GO_FILE "libxensock-go.so"

/* How many threads are made before Go starts. It needs more than the minimum only while many links are busy. */
enum { XS_MIN_THREADS = 8, XS_MAX_THREADS = 32 };

#define XS_GO_FUNCTIONS(F)                                                                                            \
    F(collect)                                                                                                        \
    F(started) F(fork_mark) F(open) F(close) F(add_peer) F(arrival) F(why_far) F(tell_failure) F(send) F(recv)        \
    F(release) F(sockets) F(poll) F(serve) F(spill) F(alarm) F(urge) F(remove_peer) F(wake) F(sleeper_alarm) F(is_gone)\
    F(area_offer) F(area_map) F(area_check) F(area_release) F(area_close) F(areas_due)

typedef struct {
    /* XS_GO_INTERFACE, which the Makefile derives from the headers that both files are built with. */
    uint32_t interface;
    /* Returns an errno, and then holds nothing. A machine is crowded if it has more ranks than cores. */
    int (*reserve_threads)(unsigned count, bool is_crowded);
    /* Makes one more thread, with a stack like theirs. It returns an errno. */
    int (*create_thread)(pthread_t *thread, void *(*run)(void *), void *argument);
    /* Starts Go in the background. Its threads will never unblock the signals given. */
    void (*start)(const sigset_t *blocked);
#define XS_GO_FIELD(name) __typeof__(xs_go_##name) *name;
    XS_GO_FUNCTIONS(XS_GO_FIELD)
} xs_go_table;

/* threads.c */
int xs_reserve_threads(unsigned count, bool is_crowded);
int xs_create_thread(pthread_t *thread, void *(*run)(void *), void *argument);

/* valgrind.c */
void xs_silence_go_thread(void);

#endif
