#include "shape.h"

shape *new_shape(constructor how, int block_count)
{
    shape *sh = allocate(1, sizeof(shape));
    sh->constructor = how;
    sh->blocks = allocate(block_count, sizeof(block));
    sh->block_count = block_count;
    return sh;
}

const shape *basic_shape(const element *e)
{
    shape *sh = new_shape(BASIC, 0);
    sh->element = e;
    sh->elements = 1;
    sh->extent = e->extent;
    sh->high = e->extent;
    return sh;
}

shape *measure(shape *sh)
{
    ptrdiff_t lower_bound = PTRDIFF_MAX;
    ptrdiff_t upper_bound = PTRDIFF_MIN;
    ptrdiff_t low = PTRDIFF_MAX;
    ptrdiff_t high = PTRDIFF_MIN;
    for (int i = 0; i < sh->block_count; i++) {
        const block *b = &sh->blocks[i];
        const shape *inner = b->shape;
        if (b->copies == 0 || inner->elements == 0) {
            continue;
        }
        const ptrdiff_t last_copy = b->displacement + (b->copies - 1) * inner->extent;
        lower_bound = smaller(lower_bound, b->displacement + inner->lower_bound);
        upper_bound = larger(upper_bound, last_copy + inner->lower_bound + inner->extent);
        low = smaller(low, b->displacement + inner->low);
        high = larger(high, last_copy + inner->high);
        sh->elements += b->copies * inner->elements;
    }
    if (sh->elements > 0) {
        sh->lower_bound = lower_bound;
        sh->extent = upper_bound - lower_bound;
        sh->low = low;
        sh->high = high;
    }
    return sh;
}

const shape *contiguous_shape(const shape *inner, int copies)
{
    shape *sh = new_shape(CONTIGUOUS, 1);
    sh->blocks[0] = (block) {0, copies, inner};
    return measure(sh);
}

const shape *resized_shape(const shape *inner, ptrdiff_t lower_bound, ptrdiff_t extent)
{
    shape *sh = new_shape(RESIZED, 1);
    sh->blocks[0] = (block) {0, 1, inner};
    measure(sh);
    sh->lower_bound = lower_bound;
    sh->extent = extent;
    return sh;
}

/* Returns the slot behind the last one that it has written. */
static slot *list_slots(const shape *sh, ptrdiff_t offset, slot *next)
{
    if (sh->constructor == BASIC) {
        *next = (slot) {offset, sh->element};
        return next + 1;
    }
    for (int i = 0; i < sh->block_count; i++) {
        const block *b = &sh->blocks[i];
        for (int copy = 0; copy < b->copies; copy++) {
            next = list_slots(b->shape, offset + b->displacement + copy * b->shape->extent, next);
        }
    }
    return next;
}

const slot *flatten(const shape *sh)
{
    slot *slots = allocate(sh->elements, sizeof(slot));
    list_slots(sh, 0, slots);
    return slots;
}

/* A block is printed as copies@displacement, with the displacement in bytes. */
void print_shape(const shape *sh)
{
    enum { BLOCKS_SHOWN = 6 };
    static const char *const names[] = {
        [CONTIGUOUS] = "contiguous", [VECTOR] = "vector",     [HVECTOR] = "hvector",
        [INDEXED] = "indexed",       [HINDEXED] = "hindexed", [INDEXED_BLOCK] = "indexed_block",
        [STRUCT] = "struct",         [SUBARRAY] = "subarray", [RESIZED] = "resized",
        [DUP] = "dup",
    };
    if (sh->constructor == BASIC) {
        fputs(sh->element->name, stderr);
        return;
    }
    fprintf(stderr, "%s(lb %td, extent %td:", names[sh->constructor], sh->lower_bound, sh->extent);
    for (int i = 0; i < smaller(sh->block_count, BLOCKS_SHOWN); i++) {
        fprintf(stderr, " %d@%td", sh->blocks[i].copies, sh->blocks[i].displacement);
        if (sh->constructor == STRUCT) {
            fputs(" of ", stderr);
            print_shape(sh->blocks[i].shape);
        }
    }
    if (sh->block_count > BLOCKS_SHOWN) {
        fprintf(stderr, " and %d more", sh->block_count - BLOCKS_SHOWN);
    }
    if (sh->constructor != STRUCT) {
        fputs(" of ", stderr);
        print_shape(sh->blocks[0].shape);
    }
    fputs(")", stderr);
}
