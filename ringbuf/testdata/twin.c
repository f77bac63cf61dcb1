/* twin write|read FILE SIZE COUNT: one end of a ring whose other end is Go.
 * FILE holds the writer's state, the reader's state, and the data. */
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "../ring.h"

static void check(int ok, const char *what, uint64_t i)
{
    if (!ok) {
        fprintf(stderr, "record %llu: bad %s\n", (unsigned long long) i, what);
        exit(1);
    }
}

int main(int argc, char **argv)
{
    check(argc == 5, "arguments", 0);
    uint64_t size = strtoull(argv[3], NULL, 10), count = strtoull(argv[4], NULL, 10);
    char *file = mmap(NULL, 2 * XS_STATE_SIZE + size, PROT_READ | PROT_WRITE, MAP_SHARED, open(argv[2], O_RDWR), 0);
    check(file != MAP_FAILED, "file", 0);
    struct xs_slots slots = {file + 2 * XS_STATE_SIZE, size};
    uint64_t *position = (uint64_t *) (file + XS_STATE_SIZE + XS_POSITION_OFFSET);
    struct xs_writer w = {.slots = slots, .reader_pos = position, .limit = size};
    struct xs_reader r = {.slots = slots, .published = position};

    for (uint64_t i = 0; i < count; i++) {
        size_t n = i * 37 % (size / 2 - XS_HEADER_SIZE + 1);
        xs_ring_result result;
        if (strcmp(argv[1], "write") == 0) {
            void *room = NULL;
            while ((result = xs_writer_reserve(&w, n, &room)) == XS_RING_WAIT) {
                sched_yield();
            }
            check(result == XS_RING_OK, "ring", i);
            for (size_t j = 0; j < n; j++) {
                ((uint8_t *) room)[j] = (uint8_t) (i + j * 3);
            }
            xs_writer_commit(&w, (uint8_t) i, i % 4, n);
        } else {
            xs_record record;
            while ((result = xs_reader_peek(&r, &record)) == XS_RING_WAIT) {
                sched_yield();
            }
            check(result == XS_RING_OK, "ring", i);
            check(record.length == n && record.tag == (uint8_t) i && record.flags == i % 4, "header", i);
            for (size_t j = 0; j < n; j++) {
                check(((const uint8_t *) record.payload)[j] == (uint8_t) (i + j * 3), "payload", i);
            }
            xs_reader_advance(&r, &record);
        }
    }
    return 0;
}
