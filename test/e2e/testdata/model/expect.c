#include "expect.h"
#include "value.h"

static workload workload_of(const story *st)
{
    workload work = {0};
    if (st->theme == TICKETS) {
        return (workload) {.sums = 1};
    }
    for (int i = 0; i < st->call_count; i++) {
        work.sums += st->calls[i].op == SUM;
        work.products += st->calls[i].op == PROD;
    }
    return work;
}

/* Gives every element of a layout a random value. */
static void fill(stream *s, const image *im, ptrdiff_t base, const shape *layout, workload work)
{
    const slot *slots = flatten(layout);
    for (int i = 0; i < layout->elements; i++) {
        const element *e = slots[i].element;
        const ptrdiff_t at = base + slots[i].offset;
        store_value(e, im->expected + at, random_value(s, e, work));
        mark_padding(e, im->ignored + at);
    }
}

/* Copies bytes, not values: a get may cut across the elements that an earlier put has left. */
static void copy_element(const element *e, uint8_t *to, const uint8_t *from)
{
    if (e->family == PAIR) {
        memcpy(to, from, e->number_size);
        memcpy(to + index_offset(e), from + index_offset(e), sizeof(int));
    } else {
        memcpy(to, from, e->extent);
    }
}

static void play_fetch(const call *c, const image *place, const slot *targets, const image *result)
{
    const slot *results = flatten(c->result_layout);
    for (int i = 0; i < c->result_layout->elements; i++) {
        const element *e = results[i].element;
        const ptrdiff_t from = c->base + targets[i].offset;
        const ptrdiff_t to = results[i].offset;
        copy_element(e, result->expected + to, place->expected + from);
        copy_element(e, (uint8_t *) result->ignored + to, (const uint8_t *) place->ignored + from);
    }
}

static void play_update(const call *c, const image *place, const slot *targets, const image *origin)
{
    const slot *origins = flatten(c->origin_layout);
    for (int i = 0; i < c->origin_layout->elements; i++) {
        const element *e = origins[i].element;
        uint8_t *to = place->expected + c->base + targets[i].offset;
        const uint8_t *from = origin->expected + origins[i].offset;
        if (c->op == REPLACE) {
            copy_element(e, to, from);
        } else {
            store_value(e, to, combine(e, c->op, load_value(e, to), load_value(e, from)));
        }
    }
}

static buffers *random_buffers(stream *s, const story *st, const call *c)
{
    buffers *b = allocate(1, sizeof(buffers));
    b->request = MPI_REQUEST_NULL;
    if (c->origin_layout != NULL) {
        b->origin = noisy_image(s, c->origin_layout->low, c->origin_layout->high);
        fill(s, &b->origin, 0, c->origin_layout, workload_of(st));
        if (st->theme == TICKETS) {
            store_value(st->record.fields[0], b->origin.expected, (value) {.integer = 1});
        }
        realize(&b->origin);
    }
    if (c->result_layout != NULL) {
        b->result = noisy_image(s, c->result_layout->low, c->result_layout->high);
    }
    return b;
}

static void play_call(stream *s, const story *st, call *c, const image *place)
{
    const element *e = st->record.fields[0];
    buffers *b = random_buffers(s, st, c);
    c->buffers = b;
    if (c->to_nobody) {
        return;
    }
    bool updates = c->op != NO_OP;
    if (c->verb == COMPARE_AND_SWAP) {
        const value current = load_value(e, place->expected + c->base);
        /* A comparison that is to fail differs in a single bit. */
        const int bit = e->family == LOGICAL ? 0 : below(s, 8 * e->number_size);
        updates = one_in(s, 2);
        b->compare = updates ? current.integer : current.integer ^ (UINT64_C(1) << bit);
    }
    const slot *targets = flatten(c->target_layout);
    if (c->result_layout != NULL) {
        play_fetch(c, place, targets, &b->result);
    }
    if (updates) {
        play_update(c, place, targets, &b->origin);
    }
    /* Any order of the origins is right, so tickets are judged together at the end. */
    if (st->theme == TICKETS) {
        memset(b->result.ignored, true, e->extent);
    }
}

static void play_story(const story *st, const image *window)
{
    stream s = st->data;
    const image place = noisy_image(&s, st->start, st->end);
    for (int i = 0; i < st->call_count; i++) {
        fill(&s, &place, st->calls[i].base, st->calls[i].target_layout, workload_of(st));
    }
    realize(&place);
    for (int i = 0; i < st->call_count; i++) {
        play_call(&s, st, &st->calls[i], &place);
    }
    if (st->target == rank) {
        const size_t size = st->end - st->start;
        memcpy(window->actual + st->start, place.actual + st->start, size);
        memcpy(window->expected + st->start, place.expected + st->start, size);
        memcpy(window->ignored + st->start, place.ignored + st->start, size * sizeof(bool));
    }
}

static bool concerns_this_rank(const story *st)
{
    for (int i = 0; i < st->call_count; i++) {
        if (st->calls[i].origin == rank) {
            return true;
        }
    }
    return st->target == rank;
}

image predict(const plan *p)
{
    stream noise = branch(p->noise, rank);
    const image window = noisy_image(&noise, 0, p->sizes[rank]);
    for (const epoch *e = p->epochs; e < p->epochs + p->epoch_count; e++) {
        for (int i = 0; i < e->story_count; i++) {
            if (concerns_this_rank(&e->stories[i])) {
                play_story(&e->stories[i], &window);
            }
        }
    }
    return window;
}
