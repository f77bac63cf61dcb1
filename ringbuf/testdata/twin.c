/* twin write|read FILE SIZE COUNT [guarded]: one end of a ring whose other end is Go.
 * FILE holds the writer's state, the reader's state, and the data. */
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "../guard.h"

static void check(int ok, const char *what, uint64_t i)
{
    if (!ok) {
        fprintf(stderr, "record %llu: bad %s\n", (unsigned long long) i, what);
        exit(1);
    }
}

/* As initRing in guard_test.go makes it, with the number 1. */
static struct xs_guard guard_in(char *file, char *state)
{
    return (struct xs_guard){.key0 = 0x9e3779b97f4a7c15, .key1 = 0xc2b2ae3d27d4eb4f, .mark = (uint64_t *) (state + 64), .value = 1,
                             .written = (uint64_t *) (file + XS_POSITION_OFFSET)};
}

static xs_ring_result write_record(struct xs_writer *w, uint64_t i, const uint8_t *payload, size_t n)
{
    if (xs_guard_is_on(&w->guard)) {
        size_t head = i % 70 < n ? i % 70 : n;
        return xs_guarded_write(w, (uint8_t) i, i % 4, payload, head, payload + head, n - head);
    }
    void *room = NULL;
    xs_ring_result result = xs_writer_reserve(w, n, &room);
    if (result == XS_RING_OK) {
        memcpy(room, payload, n);
        xs_writer_commit(w, (uint8_t) i, i % 4, n);
    }
    return result;
}

int main(int argc, char **argv)
{
    check(argc == 5 || argc == 6, "arguments", 0);
    uint64_t size = strtoull(argv[3], NULL, 10), count = strtoull(argv[4], NULL, 10);
    char *file = mmap(NULL, 2 * XS_STATE_SIZE + size, PROT_READ | PROT_WRITE, MAP_SHARED, open(argv[2], O_RDWR), 0);
    check(file != MAP_FAILED, "file", 0);
    struct xs_slots slots = {file + 2 * XS_STATE_SIZE, size};
    uint64_t *position = (uint64_t *) (file + XS_STATE_SIZE + XS_POSITION_OFFSET);
    struct xs_writer w = {.slots = slots, .reader_pos = position, .limit = size};
    struct xs_reader r = {.slots = slots, .published = position};
    const bool guarded = argc == 6;
    if (guarded) {
        w.guard = guard_in(file, file);
        r.guard = guard_in(file, file + XS_STATE_SIZE);
    } else {
        w.too_long = size / 2 - XS_HEADER_SIZE + 1;
        r.plain_span = size / 2;
    }
    uint8_t *buffer = malloc(size / 2);

    for (uint64_t i = 0; i < count; i++) {
        size_t n = i * 37 % (size / 2 - XS_HEADER_SIZE - (guarded ? XS_SUM_SIZE : 0) + 1);
        xs_ring_result result;
        if (strcmp(argv[1], "write") == 0) {
            for (size_t j = 0; j < n; j++) {
                buffer[j] = (uint8_t) (i + j * 3);
            }
            while ((result = write_record(&w, i, buffer, n)) == XS_RING_WAIT) {
                sched_yield();
            }
            check(result == XS_RING_OK, "ring", i);
        } else {
            xs_record record;
            while ((result = guarded ? xs_guarded_peek(&r, buffer, &record) : xs_reader_peek(&r, &record)) == XS_RING_WAIT) {
                sched_yield();
            }
            check(result == XS_RING_OK, "ring", i);
            check(record.length == n && record.tag == (uint8_t) i && record.flags == i % 4, "header", i);
            for (size_t j = 0; j < n; j++) {
                check(((const uint8_t *) record.payload)[j] == (uint8_t) (i + j * 3), "payload", i);
            }
            (guarded ? xs_guarded_advance : xs_reader_advance)(&r, &record);
        }
    }
    return 0;
}
