/* The helper, which runs progress while the caller computes.
 *
 *     asleep --a peer urges it, or a socket has input--> checking --the caller is away--> serving --> asleep
 *                                                           |
 *                                                 the caller is polling--> standing by --> asleep
 *
 * While it stands by, it checks for input at intervals. Otherwise every packet for a caller that polls would wake it.
 *
 * That is a resumed helper. A paused one neither watches the sockets nor stands by, and is woken only while it is retained.
 *
 * No peer can know that messages are queued for it. So after xs_send has queued one, the helper also wakes by itself.
 * The pauses between those checks grow while it finds nothing to do, and the checks end once the queues stay empty.
 * It makes the same checks while it is retained and Go leaves the sockets to the caller, as no urging would reach it.
 *
 * To reach a message of its own clients it must defer all that came before on that link. It
 * should not do so for a long stream that nobody waits behind. So each link has a budget of
 * bytes, and is left alone once that is spent. Only the peer's urging renews it. */
#include "engine.h"

#include <linux/membarrier.h>
#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    DEFER_BUDGET = 8 << 20, /* bytes; more than a link has in flight */
    MAX_DEFERRED = 64 << 20,
    CHECK_NS = 15000,    /* how long it checks whether the caller polls */
    LINGER_NS = 100000,  /* how long it waits for another message */
    SLICE_NS = 300000,   /* its time slice, which is enough to serve a request and linger */
    STANDBY_NS = 700000, /* the interval between two checks while it stands by */
    STANDBY_ROUNDS = 32, /* after so many intervals without input, it goes to sleep */
    MIN_PAUSE_NS = 500000, /* between two checks of the queues */
    MAX_PAUSE_NS = 16000000
};

typedef enum {
    UNWATCHED,
    WATCHED,
    NEWLY_QUEUED /* watched, and something has been queued since the last check */
} queue_watch;

static struct {
    bool resumed, closing; /* the caller writes these, and the helper reads them */
    size_t retained;       /* any thread changes these two, atomically */
    queue_watch queues;
    long pause_ns;         /* until the next check of the queues; the helper owns it */
    pthread_mutex_t lock;  /* guards starting, which sets the rest */
    bool started, has_failed;
    bool has_gate; /* membarrier works; without it the gate stays closed */
    pthread_t thread;
    int alarm;                        /* an eventfd, which Go owns */
    const struct xs_sockets *sockets; /* and so are these */
} helper = {.lock = PTHREAD_MUTEX_INITIALIZER};

static bool is_set(const bool *flag)
{
    return __atomic_load_n(flag, __ATOMIC_RELAXED);
}

void xs_deliver_as_helper(xs_link *link, uint8_t tag, const void *payload, size_t size)
{
    if (xs_engine.uses_helper[tag]) {
        link->defer_budget = 0;
        xs_engine.receivers[tag](&link->peer, tag, payload, size);
    } else {
        link->defer_budget -= (ptrdiff_t) size + XS_SLOT_SIZE;
        xs_defer(&(xs_event){.kind = XS_EVENT_MESSAGE, .link = link, .tag = tag, .size = size}, payload);
        xs_preview(link, tag, payload, size);
    }
}

static int visit(xs_link *link)
{
    const bool was_urged = __atomic_exchange_n(&link->fast->wake_requested, 0, __ATOMIC_RELAXED);
    if (was_urged) {
        link->defer_budget = DEFER_BUDGET;
    }
    const bool may_receive = !link->ended && link->defer_budget >= 0 && xs_deferred.bytes < MAX_DEFERRED;
    int count = may_receive ? xs_receive(link) : 0;
    if (__atomic_load_n(&link->first, __ATOMIC_RELAXED) != NULL) {
        count += xs_send_queued(link);
    }
    return count;
}

static int visit_all(void)
{
    if (__atomic_load_n(&xs_engine.signals->arrivals, __ATOMIC_RELAXED)) {
        xs_accept_new_links();
    }
    int count = 0;
    for (xs_link *link = xs_polled_links(); link != NULL; link = link->next_polled) {
        count += visit(link);
    }
    return count;
}

/* Go does the reading, as it can keep what a link's budget does not cover. */
static void read_sockets(void)
{
    struct pollfd sockets = {.fd = (int) helper.sockets->epoll, .events = POLLIN};
    if (poll(&sockets, 1, 0) > 0) {
        GO(poll);
    }
}

/* Returns whether it has moved any message. */
static bool serve_until_idle(void)
{
    read_sockets();
    if (visit_all() == 0) {
        return false;
    }
    helper.pause_ns = MIN_PAUSE_NS;
    uint64_t last_traffic = xs_nanoseconds();
    while (!is_set(&xs_engine.caller_polled) && !is_set(&helper.closing) && xs_nanoseconds() - last_traffic < LINGER_NS) {
        if (visit_all() > 0) {
            last_traffic = xs_nanoseconds();
        } else {
            read_sockets();
        }
    }
    return true;
}

static void set_gate_closed(bool closed)
{
    /* Orders the helper's use of the library before the caller's next one without a mutex. */
    __atomic_store_n(&xs_engine.gate.closed, closed, __ATOMIC_RELEASE);
}

/* Returns false if the caller has turned out to be in the library. */
static bool serve(void)
{
    if (helper.has_gate) {
        set_gate_closed(true);
        /* Either the caller sees the gate closed, or the next line sees its mark. */
        syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0);
    }
    const bool is_free = !__atomic_load_n(&xs_engine.gate.caller_inside, __ATOMIC_ACQUIRE) && xs_claim_progress();
    if (is_free) {
        __atomic_store_n(&xs_engine.helping, true, __ATOMIC_RELAXED);
        const bool has_worked = serve_until_idle();
        __atomic_store_n(&xs_engine.helping, false, __ATOMIC_RELAXED);
        xs_release_progress();
        /* A sleeping caller may be waiting for what has been done or deferred. */
        if (has_worked) {
            xs_stir_waiters();
        }
    } else {
        __atomic_store_n(&xs_engine.gate.helper_was_blocked, true, __ATOMIC_RELAXED);
    }
    if (helper.has_gate) {
        set_gate_closed(false);
    }
    return is_free;
}

/* It sleeps meanwhile, as the caller may need this core to poll. */
static bool caller_polls_within(long nanoseconds)
{
    __atomic_store_n(&xs_engine.caller_polled, false, __ATOMIC_RELAXED);
    nanosleep(&(struct timespec){.tv_nsec = nanoseconds}, NULL);
    return is_set(&xs_engine.caller_polled);
}

/* Asks Go to raise the alarm when the next peer urges. */
static void arm(void)
{
    __atomic_store_n(&xs_engine.signals->armed, 1, __ATOMIC_SEQ_CST);
}

/* Returns whether the helper is wanted. */
static bool arm_if_wanted(void)
{
    const bool is_wanted =
        __atomic_load_n(&helper.resumed, __ATOMIC_SEQ_CST) || __atomic_load_n(&helper.retained, __ATOMIC_SEQ_CST) > 0;
    if (is_wanted) {
        arm();
    }
    return is_wanted;
}

/* Clears the alarm, and returns whether the helper is wanted. */
static bool accept_alarm(void)
{
    eventfd_t ignored;
    eventfd_read(helper.alarm, &ignored);
    return arm_if_wanted();
}

/* With no timeout, it waits for ever. */
static bool has_input(const struct timespec *timeout)
{
    struct pollfd sources[] = {{.fd = helper.alarm, .events = POLLIN}, {.fd = (int) helper.sockets->epoll, .events = POLLIN}};
    const nfds_t count = is_set(&helper.resumed) ? 2 : 1;
    return ppoll(sources, count, timeout, NULL) > 0;
}

static bool may_miss_urging(void)
{
    return __atomic_load_n(&helper.retained, __ATOMIC_RELAXED) > 0 && __atomic_load_n(&helper.sockets->polled, __ATOMIC_RELAXED) != 0;
}

/* Returns whether anything may be waiting to be sent, and decides when to look again. */
static bool check_queues(void)
{
    const queue_watch before = __atomic_exchange_n(&helper.queues, WATCHED, __ATOMIC_SEQ_CST);
    const bool has_work = __atomic_load_n(&xs_engine.queued, __ATOMIC_RELAXED) > 0 || may_miss_urging();
    helper.pause_ns = MIN(2 * helper.pause_ns, MAX_PAUSE_NS);
    if (before == WATCHED && !has_work) {
        /* This fails if something has been queued meanwhile. */
        __atomic_compare_exchange_n(&helper.queues, &(queue_watch){WATCHED}, UNWATCHED, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
        helper.pause_ns = MIN_PAUSE_NS;
    }
    return has_work;
}

/* Sleeps until something happens, and returns whether that may be work for the helper. */
static bool sleep_until_needed(void)
{
    const bool watches_queues = __atomic_load_n(&helper.queues, __ATOMIC_SEQ_CST) != UNWATCHED;
    const struct timespec pause = {.tv_nsec = helper.pause_ns};
    if (has_input(watches_queues ? &pause : NULL)) {
        return accept_alarm();
    }
    return watches_queues && check_queues();
}

/* One interval of standing by has passed. Returns whether there may be work for the helper. */
static bool is_needed_now(void)
{
    return !is_set(&xs_engine.gate.caller_inside) && has_input(&(struct timespec){0}) && accept_alarm();
}

/* mpirun binds a rank to the core on which it computes. The helper may use the launcher's other cores too. */
static void widen_affinity(void)
{
    cpu_set_t own, parents;
    if (sched_getaffinity(0, sizeof own, &own) == 0 && sched_getaffinity(getppid(), sizeof parents, &parents) == 0) {
        CPU_OR(&own, &own, &parents);
        sched_setaffinity(0, sizeof own, &own);
    }
}

/* From Linux 6.12, a waking thread with a shorter time slice preempts one that computes. Earlier kernels ignore it. */
static void shorten_time_slice(void)
{
    /* This is struct sched_attr, which few C libraries declare. */
    struct {
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t runtime, deadline, period;
    } attributes = {0};
    if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) == 0 && attributes.policy == SCHED_OTHER) {
        attributes.runtime = SLICE_NS;
        syscall(SYS_sched_setattr, 0, &attributes, 0);
    }
}

static void *run(void *unused)
{
    pthread_setname_np(pthread_self(), "xensock-helper");
    widen_affinity();
    shorten_time_slice();
    prctl(PR_SET_TIMERSLACK, 1000);
    int rounds = 0; /* that are left of standing by */
    while (!__atomic_load_n(&helper.closing, __ATOMIC_SEQ_CST)) {
        if (rounds > 0) {
            rounds = caller_polls_within(STANDBY_NS) ? rounds - 1 : 0;
        }
        const bool is_needed = rounds > 0 ? is_needed_now() : sleep_until_needed();
        if (!is_needed) {
            continue;
        }
        const bool has_served = !caller_polls_within(CHECK_NS) && serve();
        if (!has_served && is_set(&helper.resumed)) {
            rounds = STANDBY_ROUNDS;
        }
    }
    return NULL;
}

static bool start(xs_reason *why)
{
    helper.alarm = GO(alarm, why);
    if (helper.alarm < 0) {
        return false;
    }
    helper.sockets = GO(sockets);
    xs_mark_defined(helper.sockets, sizeof *helper.sockets);
    helper.has_gate = syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0) == 0;
    set_gate_closed(!helper.has_gate);
    helper.closing = false;
    helper.pause_ns = MIN_PAUSE_NS;
    arm();

    /* The thread inherits a mask that keeps the program's signals from it. */
    const sigset_t mask = xs_enter_go();
    const int error = xs_go->create_thread(&helper.thread, run, NULL);
    xs_leave_go(&mask);
    if (error != 0) {
        return xs_set_reason(why, "it cannot start a thread: %s (" XS_RAISE_THREAD_LIMIT ")", strerror(error));
    }
    return true;
}

/* The caller holds the helper's lock. */
static bool start_once(xs_reason *why)
{
    if (!helper.started) {
        const bool started = start(why);
        __atomic_store_n(&helper.has_failed, !started, __ATOMIC_RELAXED);
        /* Orders the descriptors before their use by a thread that takes no lock. */
        __atomic_store_n(&helper.started, started, __ATOMIC_RELEASE);
    }
    return helper.started;
}

/* Starts the helper for work that can do without it, unless that has failed or the library is closing. */
static bool try_to_start(void)
{
    if (__atomic_load_n(&helper.started, __ATOMIC_ACQUIRE)) {
        return true;
    }
    if (is_set(&helper.has_failed) || xs_engine.clients == NULL) {
        return false;
    }
    xs_reason unused;
    pthread_mutex_lock(&helper.lock);
    const bool started = start_once(&unused);
    pthread_mutex_unlock(&helper.lock);
    return started;
}

bool xs_helper_resume(xs_reason *why)
{
    pthread_mutex_lock(&helper.lock);
    __atomic_store_n(&helper.resumed, true, __ATOMIC_SEQ_CST);
    if (helper.started) {
        eventfd_write(helper.alarm, 1); /* it may not be watching the sockets */
    }
    const bool started = start_once(why);
    pthread_mutex_unlock(&helper.lock);
    return started;
}

void xs_helper_pause(void)
{
    __atomic_store_n(&helper.resumed, false, __ATOMIC_SEQ_CST);
}

void xs_helper_retain(void)
{
    __atomic_fetch_add(&helper.retained, 1, __ATOMIC_SEQ_CST);
    if (!try_to_start()) {
        return;
    }
    /* Either this finds the alarm spent, or the helper that it wakes finds itself retained. */
    if (!__atomic_load_n(&xs_engine.signals->armed, __ATOMIC_SEQ_CST)) {
        arm();
    }
    const bool is_blocked = xs_own_waiter()->depth > 0;
    if (!is_blocked && may_miss_urging()) {
        xs_helper_watch_queues();
    }
}

void xs_helper_release(void)
{
    __atomic_fetch_sub(&helper.retained, 1, __ATOMIC_RELAXED);
}

void xs_helper_disarm(void)
{
    if (!is_set(&helper.resumed)) {
        __atomic_store_n(&xs_engine.signals->armed, 0, __ATOMIC_SEQ_CST);
    }
}

void xs_helper_rearm(void)
{
    arm_if_wanted();
}

void xs_helper_watch_queues(void)
{
    if (!try_to_start()) {
        return;
    }
    const queue_watch before = __atomic_exchange_n(&helper.queues, NEWLY_QUEUED, __ATOMIC_SEQ_CST);
    if (before == UNWATCHED) {
        eventfd_write(helper.alarm, 1);
    }
}

void xs_helper_close(void)
{
    if (helper.started) {
        __atomic_store_n(&helper.closing, true, __ATOMIC_SEQ_CST);
        eventfd_write(helper.alarm, 1);
        pthread_join(helper.thread, NULL);
    }
    helper.started = false;
    helper.has_failed = false;
    helper.resumed = false;
    helper.queues = UNWATCHED;
}
