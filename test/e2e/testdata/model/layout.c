#include "layout.h"

enum { DEEPEST = 3, MOST_BLOCKS = 5000 };

static const shape *random_shape(stream *s, const record *r, int records, int depth);

static int random_gap(stream *s)
{
    return one_in(s, 3) ? 0 : between(s, 1, 3);
}

static ptrdiff_t round_up(ptrdiff_t number, int grid)
{
    return (number + grid - 1) & -(ptrdiff_t) grid;
}

static const shape *random_resized(stream *s, const record *r, const shape *inner)
{
    const ptrdiff_t lower_bound = inner->low + between(s, -2, 1) * r->grid;
    const ptrdiff_t extent = round_up(inner->high - inner->low, r->grid) + random_gap(s) * r->grid;
    return resized_shape(inner, lower_bound, extent);
}

/* Returns a shape whose copies do not overlap. A struct gets explicit bounds,
 * because the standard leaves its padding to the implementation. */
static const shape *repeatable(stream *s, const record *r, const shape *sh)
{
    if (sh->constructor == STRUCT || sh->high - sh->low > sh->extent) {
        return random_resized(s, r, sh);
    }
    return sh;
}

/* Gives each block a displacement that is a multiple of the step, in order or shuffled. */
static const shape *scatter(stream *s, shape *sh, ptrdiff_t step)
{
    int *order = allocate(sh->block_count, sizeof(int));
    const bool shuffled = one_in(s, 2);
    for (int i = 0; i < sh->block_count; i++) {
        const int other = shuffled ? below(s, i + 1) : i;
        order[i] = order[other];
        order[other] = i;
    }
    ptrdiff_t next = one_in(s, 2) ? 0 : between(s, -8, 4) * step;
    for (int i = 0; i < sh->block_count; i++) {
        block *b = &sh->blocks[order[i]];
        /* The members of a struct differ in where their data starts. Other blocks are all alike. */
        b->displacement = sh->constructor == STRUCT ? next - b->shape->low : next;
        const ptrdiff_t steps = (b->copies * b->shape->extent + step - 1) / step;
        next += (steps + random_gap(s)) * step;
    }
    return measure(sh);
}

static const shape *random_record(stream *s, const record *r)
{
    if (r->field_count == 1) {
        return basic_shape(r->fields[0]);
    }
    shape *sh = new_shape(STRUCT, r->field_count);
    for (int i = 0; i < r->field_count; i++) {
        sh->blocks[i] = (block) {0, 1, basic_shape(r->fields[i])};
    }
    return scatter(s, sh, r->grid);
}

static const shape *random_vector(stream *s, constructor how, const shape *inner, int copies, ptrdiff_t step)
{
    shape *sh = new_shape(how, random_divisor(s, copies, MOST_BLOCKS));
    const int length = copies / sh->block_count;
    ptrdiff_t stride = length * inner->extent + random_gap(s) * step;
    /* Open MPI takes a stride of -1 bytes for "one extent", in messages too. */
    if (one_in(s, 4) && stride > 1) {
        stride = -stride;
    }
    for (int i = 0; i < sh->block_count; i++) {
        sh->blocks[i] = (block) {i * stride, length, inner};
    }
    return measure(sh);
}

static const shape *random_indexed(stream *s, constructor how, const shape *inner, int copies, ptrdiff_t step)
{
    const int most = one_in(s, 2) ? 6 : (int) smaller(copies + 1, MOST_BLOCKS);
    shape *sh = new_shape(how, between(s, 1, most));
    int left = copies;
    for (int i = 0; i < sh->block_count; i++) {
        const int blocks_left = sh->block_count - i;
        const int wish = between(s, 0, 2 * left / blocks_left + 1);
        const int length = blocks_left == 1 ? left : (int) smaller(wish, left);
        sh->blocks[i] = (block) {0, length, inner};
        left -= length;
    }
    return scatter(s, sh, step);
}

static const shape *random_indexed_block(stream *s, const shape *inner, int copies)
{
    shape *sh = new_shape(INDEXED_BLOCK, random_divisor(s, copies, MOST_BLOCKS));
    for (int i = 0; i < sh->block_count; i++) {
        sh->blocks[i] = (block) {0, copies / sh->block_count, inner};
    }
    return scatter(s, sh, inner->extent);
}

static const shape *random_subarray(stream *s, const shape *inner, int copies)
{
    const int planes = random_divisor(s, copies, 16);
    const int rows = random_divisor(s, copies / planes, 256);
    subarray a = {.subsizes = {planes, rows, copies / planes / rows}, .fortran_order = one_in(s, 2)};
    for (int i = 0; i < DIMENSIONS; i++) {
        const int margin = below(s, 3);
        a.sizes[i] = a.subsizes[i] + margin;
        a.starts[i] = between(s, 0, margin);
    }
    const ptrdiff_t row_size = a.sizes[2] * inner->extent;
    const ptrdiff_t plane_size = a.sizes[1] * row_size;
    shape *sh = new_shape(SUBARRAY, planes * rows);
    for (int i = 0; i < sh->block_count; i++) {
        const int plane = a.starts[0] + i / rows;
        const int row = a.starts[1] + i % rows;
        const ptrdiff_t displacement = plane * plane_size + row * row_size + a.starts[2] * inner->extent;
        sh->blocks[i] = (block) {displacement, a.subsizes[2], inner};
    }
    measure(sh);
    sh->subarray = a;
    sh->lower_bound = 0;
    sh->extent = a.sizes[0] * plane_size;
    return sh;
}

/* Returns the columns of a matrix, which interleave because each is resized to a single entry. */
static const shape *random_transpose(stream *s, const shape *entry, int entries)
{
    shape *column = new_shape(VECTOR, random_divisor(s, entries, MOST_BLOCKS));
    const int columns = entries / column->block_count;
    for (int row = 0; row < column->block_count; row++) {
        column->blocks[row] = (block) {row * columns * entry->extent, 1, entry};
    }
    return contiguous_shape(resized_shape(measure(column), 0, entry->extent), columns);
}

/* Returns a block of any shape that holds that many records, which may be none. */
static block random_block(stream *s, const record *r, int records, int depth)
{
    int each = 1;
    if (records > 0 && depth > 0 && !one_in(s, 3)) {
        each = random_divisor(s, records, records);
    }
    const shape *inner = random_shape(s, r, each, depth);
    return (block) {0, records / each, repeatable(s, r, inner)};
}

static const shape *random_struct(stream *s, const record *r, int records, int depth)
{
    shape *sh = new_shape(STRUCT, between(s, 1, 3));
    int left = records;
    for (int i = 0; i < sh->block_count; i++) {
        const int share = i == sh->block_count - 1 ? left : between(s, 0, left);
        sh->blocks[i] = random_block(s, r, share, depth - 1);
        left -= share;
    }
    return scatter(s, sh, r->grid);
}

/* At depth 0 there must be one record, and otherwise at least one. */
static const shape *random_shape(stream *s, const record *r, int records, int depth)
{
    if (depth == 0) {
        return random_record(s, r);
    }
    const constructor how = between(s, CONTIGUOUS, DUP);
    if (how == STRUCT) {
        return random_struct(s, r, records, depth);
    }
    const block b = random_block(s, r, records, depth - 1);
    switch (how) {
    case VECTOR:
        return random_vector(s, how, b.shape, b.copies, b.shape->extent);
    case HVECTOR:
        return random_vector(s, how, b.shape, b.copies, r->grid);
    case INDEXED:
        return random_indexed(s, how, b.shape, b.copies, b.shape->extent);
    case HINDEXED:
        return random_indexed(s, how, b.shape, b.copies, r->grid);
    case INDEXED_BLOCK:
        return random_indexed_block(s, b.shape, b.copies);
    case SUBARRAY:
        return random_subarray(s, b.shape, b.copies);
    case CONTIGUOUS:
        return one_in(s, 2) ? contiguous_shape(b.shape, b.copies) : random_transpose(s, b.shape, b.copies);
    default:
        break;
    }
    const shape *whole = b.copies == 1 ? b.shape : contiguous_shape(b.shape, b.copies);
    if (how == RESIZED) {
        return random_resized(s, r, whole);
    }
    shape *duplicate = new_shape(DUP, 1);
    duplicate->blocks[0] = (block) {0, 1, whole};
    return measure(duplicate);
}

static const shape *any_layout(stream *s, const record *r, int records)
{
    const int depth = one_in(s, 3) ? 0 : between(s, 1, DEEPEST);
    if (records > 0 && depth > 0 && one_in(s, 3)) {
        return contiguous_shape(random_shape(s, r, records, depth), 1);
    }
    const block b = random_block(s, r, records, depth);
    if (records == 0 && one_in(s, 3)) {
        const shape *empty = contiguous_shape(b.shape, 0);
        return contiguous_shape(empty, between(s, 1, 3));
    }
    return contiguous_shape(b.shape, b.copies);
}

/* Gaps multiply with each level, so a layout that is nearly all gaps is drawn again. */
const shape *random_layout(stream *s, const record *r, int records)
{
    ptrdiff_t record_size = 0;
    for (int i = 0; i < r->field_count; i++) {
        record_size += round_up(r->fields[i]->extent, r->grid);
    }
    for (;;) {
        const shape *layout = any_layout(s, r, records);
        if (layout->high - layout->low <= 5 * records * record_size + 8192) {
            return layout;
        }
    }
}

const shape *single_layout(const element *e)
{
    return contiguous_shape(basic_shape(e), 1);
}
