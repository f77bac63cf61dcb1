/* Draws the window and the epochs of a round, and gives each story its place. */
#include "plan.h"

#include <stdlib.h>

/* Half of all places touch the one before, or the edge of the window. */
static int random_margin(stream *s)
{
    return one_in(s, 2) ? 0 : between(s, 1, 64);
}

/* Puts a story behind all others of its target, whose window grows. The data
 * of every call starts near the start of the place, so that the calls overlap. */
static void place_story(stream *s, plan *p, story *st)
{
    const int unit = p->units[st->target];
    ptrdiff_t step = unit;
    while (step % st->record.grid != 0) {
        step += unit;
    }
    st->start = p->sizes[st->target] + random_margin(s);
    st->end = st->start;
    for (int i = 0; i < st->call_count; i++) {
        call *c = &st->calls[i];
        const shape *layout = c->target_layout;
        const ptrdiff_t least = larger(0, st->start - layout->low);
        c->base = (least + step - 1) / step * step;
        if (st->theme != TICKETS && one_in(s, 4)) {
            c->base += between(s, 1, 3) * step;
        }
        /* Even a call without data points at a byte of the window. */
        st->end = larger(st->end, c->base + larger(layout->high, 1));
    }
    p->sizes[st->target] = st->end;
}

static epoch random_epoch(stream *s, plan *p, style how)
{
    epoch e = {.style = how, .choices = split(s)};
    e.story_count = between(s, 0, 2 + 2 * ranks);
    e.stories = allocate(e.story_count, sizeof(story));
    for (int i = 0; i < e.story_count; i++) {
        e.stories[i] = random_story(s, how);
        place_story(s, p, &e.stories[i]);
    }
    return e;
}

plan random_plan(stream s)
{
    static const int units[] = {1, 1, 2, 3, 4, 8, 8, 12, 16};
    plan p = {.noise = split(&s)};
    p.flavour = between(&s, CREATED, DYNAMIC);
    if (getenv("MODEL_ALLOCATES") != NULL) {
        p.flavour = ALLOCATED;
    }
    p.units = allocate(ranks, sizeof(int));
    p.sizes = allocate(ranks, sizeof(ptrdiff_t));
    for (int r = 0; r < ranks; r++) {
        p.units[r] = p.flavour == DYNAMIC ? 1 : units[below(&s, LENGTH(units))];
    }
    p.epoch_count = between(&s, 1, 3);
    p.epochs = allocate(p.epoch_count, sizeof(epoch));
    for (int i = 0; i < p.epoch_count; i++) {
        const bool repeats = i > 0 && one_in(&s, 3);
        const style how = repeats ? p.epochs[i - 1].style : (style) between(&s, FENCE, LOCK_ALL);
        p.epochs[i] = random_epoch(&s, &p, how);
    }
    for (int r = 0; r < ranks; r++) {
        p.sizes[r] += random_margin(&s);
    }
    return p;
}
