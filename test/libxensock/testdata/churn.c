/* churn SCENARIO ROUNDS [NAME=VALUE...]: rank 0 goes through many sessions or peers, and measures what it
 * holds after the first third of them and after the last. It prints "passed" if that has not grown. */
#include <glob.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "ranks.h"

enum {
    OWN_JOB = 1,
    JOB_OFFSET = 10,        /* of the job's number in a record */
    UNUSED_PER_ROUND = 20,  /* peers that are added and never called */
    HEAP_SLACK = 8192,      /* bytes from malloc */
    RESIDENT_SLACK = 2048,  /* KiB, by which Go's heap swings */
    THREAD_SLACK = 2        /* Go starts one when the others happen to be in system calls */
};

typedef struct {
    char bytes[1024];
    size_t size;
} record;

static xs_peer *caller;
static int received, pending;
static xs_status ending;

static void receive(xs_peer *peer, uint8_t tag, const void *payload, size_t size)
{
    EXPECT(peer == caller && !xs_remove_peer(peer));
    received++;
}

static void begin(xs_peer *peer)
{
    EXPECT(peer->context == NULL);
    peer->context = peer;
    caller = peer;
}

static void end(xs_peer *peer, xs_status status)
{
    ending = status;
}

static void done(xs_peer *peer, xs_request *request, xs_status status)
{
    EXPECT(status == XS_DONE);
    pending--;
}

static void step(void)
{
    if (xs_progress() == 0) {
        usleep(50);
    }
}

static record open_as(uint32_t job, bool keeps_record)
{
    static xs_client client = {.receive = receive, .begin = begin, .end = end};
    const xs_config config = {{job, rank}, 2, 2, false, NULL, settings, setting_count, keeps_record};
    xs_self self;
    xs_reason why;
    EXPECT(xs_attach(&client) && xs_open(&config, &self, &why) == XS_OPENED);
    record own = {.size = self.record_size};
    EXPECT(own.size <= sizeof own.bytes);
    memcpy(own.bytes, self.record, own.size);
    return own;
}

/* It is also a barrier. */
static record swap_records(const record *own)
{
    record other;
    EXPECT(write(channel, own, sizeof *own) == sizeof *own && read(channel, &other, sizeof other) == sizeof other);
    return other;
}

static xs_peer *add(const record *r)
{
    xs_reason why;
    xs_peer *peer = xs_add_peer(r->bytes, r->size, "the other", &why);
    EXPECT(peer != NULL && peer->context == NULL);
    return peer;
}

static void swap_messages(xs_peer *peer)
{
    xs_request request = {.message = {.body = "hello", .body_size = 5}, .done = done};
    received = 0;
    ending = XS_WAIT;
    pending = xs_send(peer, &request) == XS_WAIT;
    while (received == 0 || pending > 0) {
        EXPECT(ending != XS_FAILED);
        step();
    }
}

/* Both ranks close and open in each round, but only ever add the first record of the other. */
static void session_round(int round)
{
    static record first;
    const record own = open_as(OWN_JOB, true);
    const record other = swap_records(&own);
    if (round == 0) {
        first = other;
    }
    swap_messages(add(&first));
    xs_reason why;
    EXPECT(xs_helper_resume(&why));
    xs_close();
}

static void add_and_remove_unused(record r, int round)
{
    xs_peer *unused[UNUSED_PER_ROUND];
    for (int i = 0; i < UNUSED_PER_ROUND; i++) {
        const uint32_t job = UINT32_MAX - (uint32_t) (round * UNUSED_PER_ROUND + i);
        memcpy(r.bytes + JOB_OFFSET, &job, sizeof job);
        unused[i] = add(&r);
    }
    for (int i = 0; i < UNUSED_PER_ROUND; i++) {
        EXPECT(xs_remove_peer(unused[i]));
    }
}

/* Rank 0 stays open, and rank 1 comes and goes. It belongs to a new job in every other round. */
static void peer_round(int round)
{
    static record own;
    if (rank == 1 || round == 0) {
        own = open_as(rank == 0 ? OWN_JOB : OWN_JOB + 1 + (uint32_t) round / 2, false);
    }
    const record other = swap_records(&own);
    xs_peer *peer = add(&other);
    swap_messages(peer);
    EXPECT(ending != XS_WAIT || !xs_remove_peer(peer));
    if (rank == 1) {
        xs_close();
        return;
    }
    while (!xs_remove_peer(peer)) {
        step();
    }
    EXPECT(ending == XS_CLOSED);
    add_and_remove_unused(other, round);
}

static long count(const char *pattern)
{
    glob_t found;
    EXPECT(glob(pattern, GLOB_NOSORT, NULL, &found) == 0);
    const long paths = (long) found.gl_pathc;
    globfree(&found);
    return paths;
}

static long resident_kib(void)
{
    long kib = 0;
    FILE *status = fopen("/proc/self/status", "r");
    for (char line[256]; fgets(line, sizeof line, status) != NULL;) {
        sscanf(line, "RssAnon: %ld", &kib);
    }
    fclose(status);
    EXPECT(kib > 0);
    return kib;
}

typedef struct {
    long descriptors, threads, heap, resident;
} holdings;

static holdings measure(void)
{
    holdings now = {.descriptors = count("/proc/self/fd/*"), .threads = count("/proc/self/task/*"), .resident = resident_kib()};
    const struct mallinfo2 heap = mallinfo2();
    now.heap = (long) (heap.uordblks + heap.hblkhd);
    fprintf(stderr, "%ld descriptors, %ld threads, %ld bytes from malloc, %ld KiB resident\n", now.descriptors, now.threads,
            now.heap, now.resident);
    return now;
}

static void run(void (*one_round)(int round), int rounds)
{
    holdings early = {0};
    for (int round = 0; round < rounds; round++) {
        one_round(round);
        if (rank == 0 && round == rounds / 3) {
            early = measure();
        }
    }
    if (rank == 0) {
        const holdings late = measure();
        EXPECT(late.descriptors <= early.descriptors);
        EXPECT(late.threads <= early.threads + THREAD_SLACK);
        EXPECT(late.heap <= early.heap + HEAP_SLACK);
        EXPECT(late.resident <= early.resident + RESIDENT_SLACK);
    }
}

int main(int argc, char **argv)
{
    start_ranks(&argv[3], 300);
    const bool has_sessions = strcmp(argv[1], "sessions") == 0;
    run(has_sessions ? session_round : peer_round, atoi(argv[2]));
    if (rank == 0 && !has_sessions) {
        xs_close();
    }
    finish_ranks();
    return 0;
}
