/* What ring.h makes of a peer's nonsense. fuzz_test.go has the same in Go. An input
 * is the role, the ring's size and its position, and then what the peer writes. */
#include "internal/testkit/fuzzkit/testdata/serve.h"
#include "ringbuf/ring.h"

static void read_all(struct xs_slots slots, uint64_t start, FILE *out)
{
    uint64_t published = start | XS_POSITION_SET;
    struct xs_reader r = {.slots = slots, .published = &published, .pos = start, .plain_span = slots.size / 2};
    xs_record record;
    xs_ring_result result;
    while ((result = xs_reader_peek(&r, &record)) == XS_RING_OK) {
        put_word(out, record.length << 16 | record.tag << 8 | record.flags);
        for (size_t i = 0; i < record.length; i++) {
            putc(((const uint8_t *) record.payload)[i], out);
        }
        xs_reader_advance(&r, &record);
    }
    put_word(out, result);
    put_word(out, published);
}

/* Each step is a length to write, and the position that the reader claims. */
static void write_all(struct xs_slots slots, uint64_t start, const uint8_t *steps, size_t size, FILE *out)
{
    uint64_t claimed;
    struct xs_writer w = {.slots = slots, .reader_pos = &claimed, .pos = start, .limit = start + slots.size};
    w.too_long = slots.size / 2 - XS_HEADER_SIZE + 1;
    while (size > 0) {
        void *room = NULL;
        size_t n = take_word(&steps, &size);
        claimed = take_word(&steps, &size);
        xs_ring_result result = xs_writer_reserve(&w, n, &room);
        if (result == XS_RING_OK) {
            memset(room, (int) n, n);
            xs_writer_commit(&w, (uint8_t) n, 0, n);
        }
        put_word(out, result);
    }
    fwrite(slots.base, 1, slots.size, out);
}

static void answer(const uint8_t *input, size_t size, FILE *out)
{
    uint64_t writes = take_word(&input, &size), ring = take_word(&input, &size), start = take_word(&input, &size);
    struct xs_slots slots = {calloc(1, ring), ring};
    if (writes) {
        write_all(slots, start, input, size, out);
    } else {
        memcpy(slots.base, input, ring);
        read_all(slots, start, out);
    }
    free(slots.base);
}
