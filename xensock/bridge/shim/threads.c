/* Go's threads. Go ends the process if it cannot have one, and a trial would prove nothing,
 * as other ranks draw on the same limit. So they are made before Go starts, and the linker
 * leads Go's calls of pthread_attr_init and pthread_create here. */
#include "table.h"

#include <errno.h>
#include <link.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <sys/prctl.h>

#include "xensock/valgrind.h"

int __real_pthread_attr_init(pthread_attr_t *attributes);
int __real_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *), void *argument);

/* Only Go's scheduler, or the helper, runs on these stacks. The default follows "ulimit -s", which may be gigabytes. */
enum { STACK_SIZE = 256 << 10 };

/* Go's second thread is its monitor, which wakes every 20 us for a while after each call into Go. On a crowded
 * machine that takes a quarter of the time from ranks that wait for a core. They wait for milliseconds anyway,
 * so the monitor's timer may be as late there. */
enum { MONITOR = 1, CROWDED_SLACK_NS = 5000000 };

typedef struct {
    void *(*run)(void *);
    void *argument;
} task;

typedef struct {
    pthread_t thread;
    sem_t called;
    /* These are set before called is posted. With no task, the thread ends. */
    task task;
    sigset_t mask;
} spare_thread;

/* These are set before Go starts. After that, whoever advances spares_taken owns that spare. */
static spare_thread spares[XS_MAX_THREADS];
static unsigned spare_count, spares_taken;
static size_t stack_size;
static bool slows_monitor;

/* The C library takes thread-local variables out of a thread's stack, and a program may have many. */
static int add_thread_variables(struct dl_phdr_info *object, size_t size, void *total)
{
    for (int i = 0; i < object->dlpi_phnum; i++) {
        if (object->dlpi_phdr[i].p_type == PT_TLS) {
            *(size_t *) total += object->dlpi_phdr[i].p_memsz + object->dlpi_phdr[i].p_align;
        }
    }
    return 0;
}

int __wrap_pthread_attr_init(pthread_attr_t *attributes)
{
    __real_pthread_attr_init(attributes);
    return pthread_attr_setstacksize(attributes, stack_size);
}

static void *run_go(task t)
{
    xs_silence_go_thread();
    void *result = t.run(t.argument);
    xs_unsilence_valgrind();
    return result;
}

static void *wait_to_be_called(void *argument)
{
    spare_thread *spare = argument;
    while (sem_wait(&spare->called) != 0) {
    }
    if (spare->task.run == NULL) {
        return NULL;
    }
    pthread_detach(pthread_self());
    if (slows_monitor && spare == &spares[MONITOR]) {
        prctl(PR_SET_TIMERSLACK, (long) CROWDED_SLACK_NS);
    }
    pthread_sigmask(SIG_SETMASK, &spare->mask, NULL);
    return run_go(spare->task);
}

static void end_spares(unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        sem_post(&spares[i].called);
        pthread_join(spares[i].thread, NULL);
    }
}

int xs_create_thread(pthread_t *thread, void *(*run)(void *), void *argument)
{
    pthread_attr_t attributes;
    __wrap_pthread_attr_init(&attributes);
    int error = __real_pthread_create(thread, &attributes, run, argument);
    pthread_attr_destroy(&attributes);
    return error;
}

static int make_spares(void)
{
    for (unsigned i = 0; i < spare_count; i++) {
        sem_init(&spares[i].called, 0, 0);
        int error = xs_create_thread(&spares[i].thread, wait_to_be_called, &spares[i]);
        if (error != 0) {
            end_spares(i);
            return error;
        }
    }
    return 0;
}

int xs_reserve_threads(unsigned count, bool is_crowded)
{
    slows_monitor = is_crowded;
    spare_count = count;
    stack_size = STACK_SIZE;
    dl_iterate_phdr(add_thread_variables, &stack_size);

    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = make_spares();
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error;
}

static void *run_extra(void *allocated)
{
    task t = *(task *) allocated;
    free(allocated);
    return run_go(t);
}

static int make_extra(pthread_t *thread, const pthread_attr_t *attributes, task t)
{
    task *copy = malloc(sizeof *copy);
    if (copy == NULL) {
        return EAGAIN;
    }
    *copy = t;
    int error = __real_pthread_create(thread, attributes, run_extra, copy);
    if (error != 0) {
        free(copy);
    }
    return error;
}

/* Go asks only for detached threads, with the attributes from above. */
int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *), void *argument)
{
    unsigned next = __atomic_fetch_add(&spares_taken, 1, __ATOMIC_RELAXED);
    if (next >= spare_count) {
        return make_extra(thread, attributes, (task){run, argument});
    }
    spare_thread *spare = &spares[next];
    spare->task = (task){run, argument};
    pthread_sigmask(SIG_SETMASK, NULL, &spare->mask);
    *thread = spare->thread;
    sem_post(&spare->called);
    return 0;
}
