/* pair SCENARIO SEED [NAME=VALUE...]: two processes that know each other only through
 * xensock.h. Rank 0 prints "passed" if both have ended as the scenario expects. */
#include <glob.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "ranks.h"

enum { STREAMS = 3, MESSAGES = 300, LONGEST = 600000, BLANK_TAG = 100, UNCLAIMED_TAG = 200 };

static uint32_t seed;
static bool threaded;
static xs_peer *other;

/* Each stream has a tag of its own, and both ends can work out its messages. */
static int received[STREAMS], pending, begun;
static xs_status ending = XS_WAIT;

static uint32_t mix(uint32_t stream, uint32_t index)
{
    uint32_t x = (seed * STREAMS + stream) * 2654435761u + index * 40503u;
    x = (x ^ x >> 15) * 2246822519u;
    return x ^ x >> 13;
}

static size_t size_of(int stream, int index)
{
    const uint32_t x = mix(stream, index);
    return x / 16 % (x % 16 == 0 ? LONGEST : x % 16 < 5 ? 5000 : 100);
}

static uint8_t byte_of(uint32_t x, size_t at)
{
    return (uint8_t) (x + at * 31 + (at >> 8));
}

static void receive(xs_peer *peer, uint8_t tag, const void *payload, size_t size)
{
    EXPECT(begun == 1 && peer->name.rank == 1 - rank && size == size_of(tag, received[tag]));
    const uint32_t x = mix(tag, received[tag]);
    for (size_t i = 0; i < size; i++) {
        EXPECT(((const uint8_t *) payload)[i] == byte_of(x, i));
    }
    EXPECT(xs_progress() == 0);
    __atomic_fetch_add(&received[tag], 1, __ATOMIC_RELEASE);
}

static void receive_first(xs_peer *peer, uint8_t tag, const void *payload, size_t size)
{
    EXPECT(tag == 0);
    receive(peer, tag, payload, size);
}

static void receive_others(xs_peer *peer, uint8_t tag, const void *payload, size_t size)
{
    EXPECT(tag > 0 && tag < STREAMS);
    receive(peer, tag, payload, size);
}

static void begin(xs_peer *peer)
{
    other = peer;
    begun++;
}

static void end(xs_peer *peer, xs_status status)
{
    EXPECT(ending == XS_WAIT);
    ending = status;
}

/* Rank 1 adds its peer only if both_add is set. */
static void meet(bool both_add)
{
    static xs_client first = {.receive = receive_first, .begin = begin, .end = end};
    static xs_client second = {.first_tag = 1, .last_tag = STREAMS - 1, .receive = receive_others};
    static xs_client rival = {.first_tag = STREAMS - 1, .last_tag = STREAMS, .receive = receive};
    EXPECT(xs_attach(&first) && xs_attach(&second) && !xs_attach(&rival));
    memset(received, 0, sizeof received);
    begun = 0;
    ending = XS_WAIT;

    const xs_config config = {{7, rank}, 2, 2, false, &threaded, settings, setting_count, false};
    xs_self self;
    xs_reason why;
    xs_open_result result = xs_open(&config, &self, &why);
    if (result != XS_OPENED) {
        printf("%s: %s\n", result == XS_BAD_SETTING ? "bad setting" : "unavailable", why.text);
        exit(1);
    }
    char record[4096];
    EXPECT(write(channel, self.record, self.record_size) > 0);
    ssize_t size = read(channel, record, sizeof record);
    EXPECT(size > 0);
    EXPECT(xs_add_peer(record, 5, "the stump", &why) == NULL && strstr(why.text, "the stump") != NULL);
    if (both_add || rank == 0) {
        other = xs_add_peer(record, size, "the other", &why);
        EXPECT(other != NULL && other == xs_add_peer(record, size, "the other", &why));
        EXPECT(other->name.job == 7 && other->name.rank == 1 - rank && other->context == NULL);
    }
}

static void done(xs_peer *peer, xs_request *request, xs_status status)
{
    EXPECT(status == XS_DONE);
    free(request);
    __atomic_fetch_sub(&pending, 1, __ATOMIC_RELAXED);
}

static void pack(void *to, const void *source, size_t size)
{
    memcpy(to, source, size);
}

/* Takes each of the three ways to send in turn. */
static void send_one(int stream, int index)
{
    const uint32_t x = mix(stream, index);
    const size_t size = size_of(stream, index), head = x / 7 % 40 % (size + 1);
    xs_request *request = malloc(sizeof *request + size);
    uint8_t *bytes = (uint8_t *) (request + 1);
    for (size_t i = 0; i < size; i++) {
        bytes[i] = byte_of(x, i);
    }
    request->message = (xs_message){bytes, bytes + head, head, size - head, stream};
    request->done = done;
    __atomic_fetch_add(&pending, 1, __ATOMIC_RELAXED);
    bool sent = index % 3 == 0 ? xs_try_send(other, &request->message) : index % 3 == 1 && xs_try_pack(other, &request->message, pack);
    xs_status status = sent ? XS_DONE : xs_send(other, request);
    if (status != XS_WAIT) {
        done(other, request, status);
    }
}

static void step(void)
{
    if (xs_progress() == 0) {
        sched_yield();
    }
}

static void await_messages(int stream, int count)
{
    while (__atomic_load_n(&received[stream], __ATOMIC_ACQUIRE) < count) {
        step();
    }
}

static void await_end(xs_status expected)
{
    while (ending == XS_WAIT) {
        step();
    }
    EXPECT(ending == expected);
}

/* It sends in bursts, so that the queue is sometimes long and sometimes empty. */
static void *swap_stream(void *argument)
{
    const int stream = (int) (intptr_t) argument;
    for (int i = 0; i < MESSAGES; i++) {
        send_one(stream, i);
        if (mix(stream, i) % 11 == 0) {
            await_messages(stream, i + 1);
        }
    }
    await_messages(stream, MESSAGES);
    return NULL;
}

static void close_with_all_sent(void)
{
    xs_close();
    EXPECT(pending == 0);
}

static void streams(void)
{
    meet(true);
    for (intptr_t stream = 0; stream < STREAMS; stream++) {
        swap_stream((void *) stream);
    }
    close_with_all_sent();
}

static void threads(void)
{
    threaded = true;
    meet(true);
    pthread_t all[STREAMS];
    for (intptr_t stream = 0; stream < STREAMS; stream++) {
        pthread_create(&all[stream], NULL, swap_stream, (void *) stream);
    }
    for (int stream = 0; stream < STREAMS; stream++) {
        pthread_join(all[stream], NULL);
    }
    close_with_all_sent();
}

/* Rank 0 closes with a long queue, and rank 1, which has never added it, gets all of that. Then they do it again. */
static void hasty(void)
{
    for (int round = 0; round < 2; round++) {
        meet(false);
        for (int i = 0; rank == 0 && i < MESSAGES; i++) {
            send_one(0, i);
        }
        if (rank == 1) {
            await_end(XS_CLOSED);
            EXPECT(received[0] == MESSAGES);
        }
        close_with_all_sent();
    }
}

static void connect_both(void)
{
    meet(true);
    send_one(0, 0);
    await_messages(0, 1);
    while (pending > 0) {
        step();
    }
}

static int blanks;

static void receive_blank(xs_peer *peer, uint8_t tag, const void *payload, size_t size)
{
    blanks++;
}

/* Rank 0 sends before the link has connected, and far more than its ring holds. The first message
 * fits, so its send must end though rank 1 makes no room for the others. */
static void ahead(void)
{
    enum { COUNT = 8, LONG = 30000 };
    static xs_client client = {.first_tag = BLANK_TAG, .last_tag = BLANK_TAG, .receive = receive_blank};
    static char body[LONG];
    char byte = 0;
    EXPECT(xs_attach(&client));
    meet(true);
    if (rank == 1) {
        raise(SIGSTOP);
        EXPECT(read(channel, &byte, 1) == 1);
        while (blanks < COUNT) {
            step();
        }
        close_with_all_sent();
        return;
    }
    const pid_t stopped = waitpid(-1, NULL, WUNTRACED);
    EXPECT(stopped > 0);
    for (; pending < COUNT; pending++) {
        xs_request *request = malloc(sizeof *request);
        *request = (xs_request){.message = {.body = body, .body_size = pending == 0 ? 1 : LONG, .tag = BLANK_TAG}, .done = done};
        EXPECT(xs_send(other, request) == XS_WAIT);
    }
    EXPECT(kill(stopped, SIGCONT) == 0);
    while (pending == COUNT) {
        step();
    }
    EXPECT(pending == COUNT - 1 && write(channel, &byte, 1) == 1);
    close_with_all_sent();
}

static void fail(xs_peer *peer, xs_request *request, xs_status status)
{
    EXPECT(status == XS_FAILED);
    pending--;
}

static void death(void)
{
    connect_both();
    char byte = 0;
    if (rank == 1) {
        EXPECT(read(channel, &byte, 1) == 1);
        _exit(0);
    }
    EXPECT(write(channel, &byte, 1) == 1);
    await_end(XS_FAILED);
    EXPECT(xs_tell_failure(other) == XS_PEER_LOST);
    xs_request request = {.done = fail};
    pending++;
    EXPECT(xs_send(other, &request) == XS_WAIT);
    close_with_all_sent();
}

static void stray(void)
{
    connect_both();
    xs_request request = {.message.tag = UNCLAIMED_TAG};
    if (rank == 1) {
        while (!xs_try_send(other, &request.message)) {
            step();
        }
    }
    await_end(rank == 0 ? XS_FAILED : XS_CLOSED);
    xs_close();
}

static size_t count(const char *pattern)
{
    glob_t found;
    EXPECT(glob(pattern, GLOB_NOSORT, NULL, &found) == 0);
    size_t paths = found.gl_pathc;
    globfree(&found);
    return paths;
}

static size_t count_sockets(void)
{
    size_t sockets = 0;
    for (int fd = 0, type; fd < 1024; fd++) {
        sockets += getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type}) == 0;
    }
    return sockets;
}

/* The program has no thread before xs_open, keeps its signals, and has children without sockets. */
static void guest(void)
{
    EXPECT(xs_nearest_parameter("report") == NULL && xs_is_on("yes") && count("/proc/self/task/*") == 1);
    const size_t own_sockets = count_sockets();
    connect_both();
    EXPECT(count("/proc/self/task/*") > 1 && count_sockets() > own_sockets);
    const int taken_by_go[] = {SIGSEGV, SIGBUS, SIGFPE, SIGPIPE, SIGURG};
    for (size_t i = 0; i < sizeof taken_by_go / sizeof *taken_by_go; i++) {
        struct sigaction action;
        EXPECT(sigaction(taken_by_go[i], NULL, &action) == 0 && (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN));
    }
    int status;
    pid_t child = fork();
    if (child == 0) {
        _exit(count_sockets() != own_sockets);
    }
    EXPECT(waitpid(child, &status, 0) == child && status == 0);
    send_one(0, 1);
    await_messages(0, 2);
    close_with_all_sent();
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } scenarios[] = {{"streams", streams}, {"threads", threads}, {"hasty", hasty}, {"ahead", ahead},
                     {"death", death}, {"stray", stray}, {"guest", guest}};
    size_t chosen = 0;
    while (strcmp(scenarios[chosen].name, argv[1]) != 0) {
        chosen++;
    }
    seed = (uint32_t) atol(argv[2]);
    start_ranks(&argv[3], 120);
    scenarios[chosen].run();
    finish_ranks();
    return 0;
}
