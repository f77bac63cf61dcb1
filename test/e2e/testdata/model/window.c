#include "window.h"

/* What the calls of a round do with a byte of the window. */
typedef enum { UNUSED, STARTS_ELEMENT, INSIDE_ELEMENT } usage;

static void mark_usage(const call *c, uint8_t *usages)
{
    const slot *slots = flatten(c->target_layout);
    if (c->target_layout->elements == 0 && usages[c->base] == UNUSED) {
        usages[c->base] = STARTS_ELEMENT;
    }
    for (int i = 0; i < c->target_layout->elements; i++) {
        uint8_t *first = usages + c->base + slots[i].offset;
        if (*first == UNUSED) {
            *first = STARTS_ELEMENT;
        }
        memset(first + 1, INSIDE_ELEMENT, slots[i].element->extent - 1);
    }
}

static const uint8_t *usage_of_each_byte(const plan *p)
{
    uint8_t *usages = allocate(p->sizes[rank], 1);
    for (const epoch *e = p->epochs; e < p->epochs + p->epoch_count; e++) {
        for (const story *st = e->stories; st < e->stories + e->story_count; st++) {
            for (int i = 0; st->target == rank && i < st->call_count; i++) {
                mark_usage(&st->calls[i], usages);
            }
        }
    }
    return usages;
}

/* Cuts the memory into areas, anywhere but inside an element, and attaches them in random
 * order. An area either touches the one before, or leaves out bytes that no call uses. */
static void attach_areas(window *w)
{
    const ptrdiff_t size = w->plan->sizes[rank];
    const uint8_t *usages = usage_of_each_byte(w->plan);
    stream s = branch(w->plan->noise, ranks + rank);
    struct {
        ptrdiff_t start, end;
    } shuffled[MOST_AREAS] = {0};
    ptrdiff_t start = 0;
    for (int left = between(&s, 1, MOST_AREAS); start < size; left--) {
        ptrdiff_t end = size;
        if (left > 1) {
            end = smaller(size, start + between(&s, 1, (int) (2 * (size - start) / left + 1)));
        }
        while (end < size && usages[end] == INSIDE_ELEMENT) {
            end++;
        }
        const int other = below(&s, w->area_count + 1);
        shuffled[w->area_count] = shuffled[other];
        shuffled[other].start = start;
        shuffled[other].end = end;
        w->area_count++;

        start = end;
        const bool leaves_hole = one_in(&s, 2);
        while (leaves_hole && start < size && usages[start] == UNUSED) {
            start++;
        }
    }
    for (int i = 0; i < w->area_count; i++) {
        w->areas[i] = w->memory.actual + shuffled[i].start;
        MPI_Win_attach(w->win, w->areas[i], shuffled[i].end - shuffled[i].start);
    }
}

/* MPI's own handler would not name the round. */
static void report_error(MPI_Win *win, int *code, ...)
{
    (void) win;
    char text[MPI_MAX_ERROR_STRING];
    int length;
    MPI_Error_string(*code, text, &length);
    complain("a call on the window failed: %s", text);
    abort_job();
}

/* Moves the image into memory that MPI allocates, which has no guards. */
static void allocate_window(window *w)
{
    const ptrdiff_t size = w->plan->sizes[rank];
    uint8_t *memory;
    MPI_Win_allocate(size, w->plan->units[rank], MPI_INFO_NULL, WORLD, &memory, &w->win);
    if (size > 0) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, w->win);
        memcpy(memory, w->memory.actual, size);
        MPI_Win_unlock(rank, w->win);
        w->memory.actual = memory;
    }
    w->memory.low = 0;
    w->memory.high = size;
    MPI_Barrier(WORLD);
}

window open_window(const plan *p, image memory)
{
    window w = {.plan = p, .memory = memory, .addresses = allocate(ranks, sizeof(MPI_Aint))};
    switch (p->flavour) {
    case CREATED:
        MPI_Win_create(memory.actual, p->sizes[rank], p->units[rank], MPI_INFO_NULL, WORLD, &w.win);
        break;
    case ALLOCATED:
        allocate_window(&w);
        break;
    case DYNAMIC:
        MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &w.win);
        attach_areas(&w);
        MPI_Get_address(memory.actual, &w.addresses[rank]);
        MPI_Allgather(MPI_IN_PLACE, 1, MPI_AINT, w.addresses, 1, MPI_AINT, WORLD);
        break;
    }
    MPI_Errhandler handler;
    MPI_Win_create_errhandler(report_error, &handler);
    MPI_Win_set_errhandler(w.win, handler);
    MPI_Errhandler_free(&handler);
    return w;
}

void close_window(window *w)
{
    for (int i = 0; i < w->area_count; i++) {
        MPI_Win_detach(w->win, w->areas[i]);
    }
    MPI_Win_free(&w->win);
}
