#include "buffer.h"

enum { MARGIN = 64 };

pattern new_pattern(const record *r, int records)
{
    const int length = r->field_count * (int) smaller(records, PERIOD);
    return (pattern) {length, allocate(length, LARGEST_ELEMENT)};
}

/* The memory is aligned for any type, and such an origin keeps it so. */
static ptrdiff_t aligned_origin(ptrdiff_t least)
{
    const ptrdiff_t alignment = sizeof(max_align_t);
    return (least + alignment - 1) & -alignment;
}

buffer new_buffer(stream *s, const shape *layout, int blocks)
{
    const shape *whole = contiguous_shape(layout, blocks);
    buffer b = {.layout = layout, .blocks = blocks, .typed = commit_layout(layout), .slots = flatten(whole)};
    /* Vector instructions must not count on more alignment than the elements have. */
    b.origin = aligned_origin(MARGIN - whole->low);
    if (whole->elements > 0 && layout->blocks[0].shape->constructor == BASIC) {
        b.origin += below(s, 4) * b.slots[0].element->alignment;
    }
    b.size = b.origin + whole->high + MARGIN;
    b.actual = allocate(b.size, 1);
    b.expected = allocate(b.size, 1);
    fill_with_noise(s, b.actual, b.size);
    memcpy(b.expected, b.actual, b.size);
    return b;
}

void free_buffer(buffer *b)
{
    free_layout(&b->typed);
}

/* Leaves the gaps of a pair as they are. */
static void copy_element(const element *e, uint8_t *to, const uint8_t *from)
{
    if (e->family != PAIR) {
        memcpy(to, from, e->extent);
        return;
    }
    memcpy(to, from, e->number_size);
    memcpy(to + index_offset(e), from + index_offset(e), sizeof(int));
}

static void store_block(const buffer *b, uint8_t *memory, int index, const pattern *p)
{
    const slot *slots = b->slots + (size_t) index * b->layout->elements;
    int entry = 0;
    for (int i = 0; i < b->layout->elements; i++) {
        copy_element(slots[i].element, memory + (b->origin + slots[i].offset), p->entries[entry]);
        entry = entry + 1 < p->length ? entry + 1 : 0;
    }
}

void provide(buffer *b, int index, const pattern *p)
{
    store_block(b, b->actual, index, p);
    store_block(b, b->expected, index, p);
}

void expect(buffer *b, int index, const pattern *p)
{
    store_block(b, b->expected, index, p);
}

static bool are_equal(value a, value b)
{
    return a.real == b.real && a.imaginary == b.imaginary && a.index == b.index;
}

/* Equal numbers may differ in the padding of a long double, and in the sign of a zero. */
static void accept_equal_numbers(const buffer *b)
{
    for (int i = 0; i < b->blocks * b->layout->elements; i++) {
        const element *e = b->slots[i].element;
        const ptrdiff_t at = b->origin + b->slots[i].offset;
        if (e->encoding == REAL && are_equal(load_value(e, b->actual + at), load_value(e, b->expected + at))) {
            copy_element(e, b->expected + at, b->actual + at);
        }
    }
}

bool is_as_expected(const buffer *b, const char *name)
{
    if (memcmp(b->actual, b->expected, b->size) == 0) {
        return true;
    }
    accept_equal_numbers(b);
    for (size_t i = 0; i < b->size; i++) {
        if (b->actual[i] != b->expected[i]) {
            complain("byte %td of the %s buffer is %#x, and should be %#x", (ptrdiff_t) i - b->origin, name, b->actual[i], b->expected[i]);
            return false;
        }
    }
    return true;
}
