/* Accesses outside a window. Each rank tries them on itself, and on the next rank. */
#ifndef BOUNDS_H
#define BOUNDS_H

#include "window.h"

enum { BOUNDED_WORDS = 10000, BOUNDED_SIZE = BOUNDED_WORDS * sizeof(int64_t) };

typedef enum { PUT, GET, ACCUMULATE, GET_ACCUMULATE, RGET, COMPARE_AND_SWAP, OPERATIONS } operation;

/* Some int64_t at a target. */
typedef struct {
    const char *name;
    MPI_Aint displacement;
    int words; /* in all */
    int count;
    MPI_Datatype type;
} place;

static int attempt(const window *w, operation op, int to, const place *p)
{
    static int64_t source[BOUNDED_WORDS], result[BOUNDED_WORDS];
    MPI_Request request;
    memset(source, 0x55, sizeof source);
    switch (op) {
    case PUT:
        return MPI_Put(source, p->words, MPI_INT64_T, to, p->displacement, p->count, p->type, w->win);
    case GET:
        return MPI_Get(result, p->words, MPI_INT64_T, to, p->displacement, p->count, p->type, w->win);
    case ACCUMULATE:
        return MPI_Accumulate(source, p->words, MPI_INT64_T, to, p->displacement, p->count, p->type, MPI_SUM, w->win);
    case GET_ACCUMULATE:
        return MPI_Get_accumulate(source, p->words, MPI_INT64_T, result, p->words, MPI_INT64_T, to, p->displacement, p->count, p->type,
                                  MPI_REPLACE, w->win);
    case RGET: {
        const int error = MPI_Rget(result, p->words, MPI_INT64_T, to, p->displacement, p->count, p->type, w->win, &request);
        return error != MPI_SUCCESS ? error : MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    default:
        return MPI_Compare_and_swap(source, &(int64_t){0}, result, MPI_INT64_T, to, p->displacement, w->win);
    }
}

static bool is_untouched(const window *w)
{
    return w->flavour == ALLOCATE ? is_zero(w->memory, w->size) : is_zero(w->memory - MARGIN, w->size + 2 * MARGIN);
}

/* Only the target of a dynamic window knows its bounds, so there the end of the epoch may be the first to tell. */
static void is_refused(const window *w, int to, const place *p)
{
    for (style s = 0; s < STYLES; s++) {
        for (operation op = 0; op < OPERATIONS; op++) {
            if ((op == RGET && s != LOCK && s != LOCK_ALL) || (op == COMPARE_AND_SWAP && p->words > 1)) {
                continue;
            }
            begin(w, s);
            const int at_once = attempt(w, op, to, p);
            const int at_end = end(w, s);
            const bool may_be_late = w->flavour == DYNAMIC && op != RGET;
            expect(MPI_ERR_RMA_RANGE, may_be_late ? first_error(at_once, at_end) : at_once, p->name, __LINE__);
            require(at_once == MPI_SUCCESS || at_end == MPI_SUCCESS, "this operation's error was given twice", op);
            require(is_untouched(w), "this operation was refused, and yet changed memory", op);
        }
    }
}

/* The last word is still inside, and no old error comes back. */
static void still_works(const window *w, int to)
{
    const place last = {"the last word", w->at[to] + BOUNDED_SIZE - 8, 1, 1, MPI_INT64_T};
    begin(w, LOCK);
    SUCCEEDS(attempt(w, PUT, to, &last));
    SUCCEEDS(end(w, LOCK));
    require(w->memory[BOUNDED_SIZE - 1] == 0x55, "a put after the errors was lost", w->flavour);
    memset(w->memory, 0, w->size);
}

static void bounds(flavour f)
{
    window w = make(f, BOUNDED_SIZE);
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    MPI_Datatype backwards, few = every_second(3), many = every_second(BOUNDED_WORDS / 2 + 1);
    MPI_Type_create_hindexed_block(2, 1, (MPI_Aint[]){8, -8}, MPI_INT64_T, &backwards);
    MPI_Type_commit(&backwards);
    for (int step = 0; step <= 1; step++) {
        const int to = (rank + step) % ranks;
        const MPI_Aint start = w.at[to];
        const place places[] = {
            {"past the end", start + BOUNDED_SIZE, 1, 1, MPI_INT64_T},
            {"over the end by a byte", start + BOUNDED_SIZE - 7, 1, 1, MPI_INT64_T},
            {"a negative lower bound", start, 2, 1, backwards},
            {"an end that overflows", PTRDIFF_MAX - 3, 1, 1, MPI_INT64_T},
            {"strided", start + BOUNDED_SIZE - 32, 3, 1, few},
            {"long", start + 8, BOUNDED_WORDS, BOUNDED_WORDS, MPI_INT64_T},
            {"long and strided", start, BOUNDED_WORDS / 2 + 1, 1, many},
        };
        for (size_t i = 0; i < sizeof places / sizeof *places; i++) {
            is_refused(&w, to, &places[i]);
        }
        still_works(&w, to);
    }
    MPI_Type_free(&backwards);
    MPI_Type_free(&few);
    MPI_Type_free(&many);
    discard(&w);
}

/* Multiplied by the unit in 64 bits, this displacement would be 0. */
static void displacement_overflows(void)
{
    int64_t word = 0;
    window w = {.flavour = CREATE};
    MPI_Win_create(&word, sizeof word, sizeof word, MPI_INFO_NULL, WORLD, &w.win);
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    begin(&w, FENCE);
    EXPECT(MPI_ERR_RMA_RANGE, attempt(&w, PUT, (rank + 1) % ranks, &(place){"", (MPI_Aint) 1 << 61, 1, 1, MPI_INT64_T}));
    SUCCEEDS(end(&w, FENCE));
    require(word == 0, "a displacement has wrapped round", word);
    MPI_Win_free(&w.win);
}

#endif
