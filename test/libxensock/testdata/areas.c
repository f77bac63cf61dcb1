/* Two ranks that share areas. Usage: areas SCENARIO [NAME=VALUE]... */
#include "ranks.h"

#include <errno.h>
#include <sys/mman.h>

enum { SIZE = 300001, ADDS = 100000 };

static xs_peer *peer;
static xs_area *own, *other;
static xs_area_ticket own_ticket, other_ticket;
static xs_reason why;
static int reminders;

static size_t exchange(const void *out, size_t size, void *in, size_t room)
{
    EXPECT(write(channel, out, size) == (ssize_t) size);
    const ssize_t received = read(channel, in, room);
    EXPECT(received > 0);
    return (size_t) received;
}

static void barrier(void)
{
    char token = 0;
    exchange(&token, 1, &token, 1);
}

/* Tells the test that both ranks have come so far. */
static void announce(const char *line)
{
    barrier();
    if (rank == 0) {
        puts(line);
        fflush(stdout);
    }
}

/* Returns once the test has written a byte. */
static void await_test(void)
{
    EXPECT(rank == 1 || getchar() != EOF);
    barrier();
}

static void receive(xs_peer *from, uint8_t tag, const void *payload, size_t size)
{
}

static void check_areas(void)
{
    __atomic_add_fetch(&reminders, 1, __ATOMIC_RELAXED);
}

static void open_library(bool uses_helper)
{
    static xs_client client = {.first_tag = 1, .last_tag = 1, .receive = receive, .check_areas = check_areas};
    client.uses_helper = uses_helper;
    EXPECT(xs_attach(&client));
    const xs_config config = {.self = {1, rank}, .ranks = 2, .local_ranks = 2, .settings = settings, .setting_count = setting_count};
    xs_self self;
    EXPECT(xs_open(&config, &self, &why) == XS_OPENED);
    char record[4096];
    const size_t size = exchange(self.record, self.record_size, record, sizeof record);
    peer = xs_add_peer(record, size, "the other rank", &why);
    EXPECT(peer != NULL);
}

static bool is_filled(const xs_area *area, char value)
{
    return area->start[0] == value && memcmp(area->start, area->start + 1, area->size - 1) == 0;
}

/* Each rank fills the other's area. The pool may take a moment to find the region after a drain. */
static void share(bool is_patient)
{
    own = xs_area_offer(SIZE, &peer, 1, &own_ticket, &why);
    while (own == NULL && is_patient) {
        usleep(10000);
        own = xs_area_offer(SIZE, &peer, 1, &own_ticket, &why);
    }
    if (own == NULL) {
        printf("no offer: %s\n", why.text);
        exit(1);
    }
    EXPECT(own->size == SIZE && is_filled(own, 0));
    exchange(&own_ticket, sizeof own_ticket, &other_ticket, sizeof other_ticket);
    other = xs_area_map(peer, &other_ticket, SIZE, &why);
    EXPECT(other != NULL && xs_area_check(other, &why) == XS_AREA_FIT);
    memset(other->start, 'a' + (int) rank, SIZE);
    barrier();
    EXPECT(is_filled(own, 'b' - (char) rank));
    barrier();
}

static void unshare_areas(void)
{
    xs_area_close(other);
    barrier();
    xs_area_close(own);
}

static void check_atomics(void)
{
    uint64_t *counter = (uint64_t *) (rank == 0 ? own : other)->start;
    const uint64_t before = *counter;
    barrier();
    for (int i = 0; i < ADDS; i++) {
        __atomic_add_fetch(counter, 1, __ATOMIC_RELAXED);
    }
    barrier();
    EXPECT(*counter == before + 2 * ADDS);
}

static void check_fork(void)
{
    const pid_t child = fork();
    if (child == 0) {
        unsigned char resident;
        _exit(mincore(own->start, 1, &resident) == 0 || mincore(other->start, 1, &resident) == 0 || errno != ENOMEM);
    }
    int status;
    EXPECT(waitpid(child, &status, 0) == child && status == 0);
}

static void check_refusals(void)
{
    xs_area_ticket ticket = {0};
    EXPECT(xs_area_map(peer, &ticket, SIZE, &why) == NULL && strstr(why.text, "names no area"));
    EXPECT(xs_area_map(peer, &other_ticket, 2 * SIZE, &why) == NULL);
    EXPECT(xs_area_offer(0, &peer, 1, &ticket, &why) == NULL);
    EXPECT(xs_area_offer(SIZE_MAX, &peer, 1, &ticket, &why) == NULL);
    EXPECT(xs_area_offer((size_t) 1 << 40, &peer, 1, &ticket, &why) == NULL && strstr(why.text, "must stay free for rings"));
    EXPECT(xs_area_offer(SIZE, NULL, 0, &ticket, &why) == NULL && strstr(why.text, "no peer is a neighbour"));
}

static void run_plain(void)
{
    share(false);
    check_atomics();
    check_fork();
    check_refusals();
    unshare_areas();
}

/* Waits until the client has been reminded several times, and both areas have the given health. */
static void await_reminders(bool polls, xs_area_health health)
{
    while (__atomic_load_n(&reminders, __ATOMIC_RELAXED) < 3) {
        usleep(polls ? 20000 : 1000);
        if (polls) {
            xs_progress();
        }
    }
    EXPECT(xs_area_check(own, &why) == health && xs_area_check(other, &why) == health);
}

static void run_drain(bool polls)
{
    share(false);
    announce("shared");
    await_reminders(polls, XS_AREA_DRAINED);
    xs_area_ticket ticket;
    EXPECT(xs_area_offer(SIZE, &peer, 1, &ticket, &why) == NULL && strstr(why.text, "drained"));
    EXPECT(xs_area_map(peer, &other_ticket, SIZE, &why) == NULL && strstr(why.text, "drained"));
    announce("reminded");
    await_test();

    xs_area_close(other);
    barrier();
    xs_area *private = own;
    const char *start = private->start;
    EXPECT(xs_area_make_private(private, &why));
    EXPECT(private->start == start && xs_area_check(private, &why) == XS_AREA_FIT);
    announce("private");
    await_test();

    share(true);
    memset(own->start, 0, SIZE);
    EXPECT(is_filled(private, 'b' - (char) rank));
    xs_area_close(private);
    unshare_areas();
}

int main(int argc, char **argv)
{
    const char *scenario = argv[1];
    start_ranks(&argv[2], 300);
    const bool computes = strcmp(scenario, "drain while computing") == 0;
    open_library(computes);
    EXPECT(xs_helper_resume(&why));
    if (strcmp(scenario, "plain") == 0) {
        run_plain();
    } else if (strcmp(scenario, "loss") == 0) {
        share(false);
        announce("shared");
        await_reminders(true, XS_AREA_LOST);
        unshare_areas();
    } else {
        run_drain(!computes);
    }
    xs_close();
    finish_ranks();
    return 0;
}
