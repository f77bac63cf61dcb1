/* Code generated from Go by "make generate". DO NOT EDIT. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define XS_SLOT_SIZE UINT64_C(0x40)
#define XS_HEADER_SIZE UINT64_C(0x8)
#define XS_LENGTH_MASK UINT64_C(0xffffff)
#define XS_TAG_SHIFT UINT64_C(0x18)
#define XS_FLAGS_SHIFT UINT64_C(0x20)
#define XS_STAMP_SHIFT UINT64_C(0x28)
#define XS_STAMP_MASK UINT64_C(0xffffff)
#define XS_STAMP_SET UINT64_C(0x800000)
#define XS_FLAG_MORE UINT64_C(0x1)
#define XS_FLAG_CONTINUED UINT64_C(0x2)
#define XS_FLAG_SKIP UINT64_C(0x4)
#define XS_SUM_SIZE UINT64_C(0x8)
#define XS_SUM_BLOCK UINT64_C(0x20)
#define XS_GUARDED_PIECE UINT64_C(0x1000)
#define XS_STATE_SIZE UINT64_C(0x100)
#define XS_POSITION_OFFSET UINT64_C(0x0)
#define XS_POSITION_SET UINT64_C(0x1)

struct xs_slots {
    void * base;
    uint64_t size;
};
_Static_assert(offsetof(struct xs_slots, base) == 0, "as in Go");
_Static_assert(offsetof(struct xs_slots, size) == 8, "as in Go");
_Static_assert(sizeof(struct xs_slots) == 16, "as in Go");

struct xs_bell {
    uint64_t * own;
    uint64_t * peer;
    uint64_t asked;
    uint64_t seen;
};
_Static_assert(offsetof(struct xs_bell, own) == 0, "as in Go");
_Static_assert(offsetof(struct xs_bell, peer) == 8, "as in Go");
_Static_assert(offsetof(struct xs_bell, asked) == 16, "as in Go");
_Static_assert(offsetof(struct xs_bell, seen) == 24, "as in Go");
_Static_assert(sizeof(struct xs_bell) == 32, "as in Go");

struct xs_buffer {
    void * base;
    uint64_t size;
};
_Static_assert(offsetof(struct xs_buffer, base) == 0, "as in Go");
_Static_assert(offsetof(struct xs_buffer, size) == 8, "as in Go");
_Static_assert(sizeof(struct xs_buffer) == 16, "as in Go");

struct xs_guard {
    uint64_t key0;
    uint64_t key1;
    uint64_t * mark;
    uint64_t value;
    uint64_t * written;
    struct xs_buffer buffer;
};
_Static_assert(offsetof(struct xs_guard, key0) == 0, "as in Go");
_Static_assert(offsetof(struct xs_guard, key1) == 8, "as in Go");
_Static_assert(offsetof(struct xs_guard, mark) == 16, "as in Go");
_Static_assert(offsetof(struct xs_guard, value) == 24, "as in Go");
_Static_assert(offsetof(struct xs_guard, written) == 32, "as in Go");
_Static_assert(offsetof(struct xs_guard, buffer) == 40, "as in Go");
_Static_assert(sizeof(struct xs_guard) == 56, "as in Go");

struct xs_writer {
    struct xs_slots slots;
    uint64_t * reader_pos;
    uint64_t pos;
    uint64_t limit;
    uint64_t bytes;
    int64_t reserved;
    uint64_t too_long;
    struct xs_bell bell;
    struct xs_guard guard;
    int64_t staged;
};
_Static_assert(offsetof(struct xs_writer, slots) == 0, "as in Go");
_Static_assert(offsetof(struct xs_writer, reader_pos) == 16, "as in Go");
_Static_assert(offsetof(struct xs_writer, pos) == 24, "as in Go");
_Static_assert(offsetof(struct xs_writer, limit) == 32, "as in Go");
_Static_assert(offsetof(struct xs_writer, bytes) == 40, "as in Go");
_Static_assert(offsetof(struct xs_writer, reserved) == 48, "as in Go");
_Static_assert(offsetof(struct xs_writer, too_long) == 56, "as in Go");
_Static_assert(offsetof(struct xs_writer, bell) == 64, "as in Go");
_Static_assert(offsetof(struct xs_writer, guard) == 96, "as in Go");
_Static_assert(offsetof(struct xs_writer, staged) == 152, "as in Go");
_Static_assert(sizeof(struct xs_writer) == 160, "as in Go");

struct xs_reader {
    struct xs_slots slots;
    uint64_t * published;
    uint64_t pos;
    uint64_t bytes;
    int64_t peeked;
    uint64_t plain_span;
    struct xs_bell bell;
    struct xs_guard guard;
    uint64_t copied;
    uint64_t copied_at;
};
_Static_assert(offsetof(struct xs_reader, slots) == 0, "as in Go");
_Static_assert(offsetof(struct xs_reader, published) == 16, "as in Go");
_Static_assert(offsetof(struct xs_reader, pos) == 24, "as in Go");
_Static_assert(offsetof(struct xs_reader, bytes) == 32, "as in Go");
_Static_assert(offsetof(struct xs_reader, peeked) == 40, "as in Go");
_Static_assert(offsetof(struct xs_reader, plain_span) == 48, "as in Go");
_Static_assert(offsetof(struct xs_reader, bell) == 56, "as in Go");
_Static_assert(offsetof(struct xs_reader, guard) == 88, "as in Go");
_Static_assert(offsetof(struct xs_reader, copied) == 144, "as in Go");
_Static_assert(offsetof(struct xs_reader, copied_at) == 152, "as in Go");
_Static_assert(sizeof(struct xs_reader) == 160, "as in Go");
