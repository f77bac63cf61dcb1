/* Checked accumulates, fetches and swaps. */
#include "window.h"

#include <stddef.h>

typedef struct {
    int64_t sum, or, xor, and, replaced;
    uint64_t greatest;
    int32_t narrow, least, logical, untouched;
    double real, reals[ELEMENTS];
} totals;

#define ACCUMULATE(field, count, type, op)                                                                            \
    MPI_Accumulate(&own.field, count, type, to, w->at[to] + offsetof(totals, field), count, type, op, w->win)

static void accumulate(const window *w, style s)
{
    const int64_t bit = (int64_t) 1 << (32 + rank), bits = (((int64_t) 1 << ranks) - 1) << 32;
    /* The greatest is negative to anyone who takes it for signed. */
    totals own = {bit, bit, bit | 1, ~bit, -7, rank == 0 ? UINT64_MAX - 1 : 1, -1, -rank, rank == 0, 0, 0.5, {0}};
    totals want = {bits, bits, bits | (ranks & 1), ~bits, -7, UINT64_MAX - 1, -ranks, 1 - ranks, 1, 0, ranks * 0.5, {0}};
    for (int i = 0; i < ELEMENTS; i++) {
        own.reals[i] = i + rank;
        want.reals[i] = ranks * i + ranks * (ranks - 1) / 2;
    }
    memcpy(w->memory, &(totals){.and = -1}, sizeof own);
    begin(w, s);
    for (int to = 0; to < ranks; to++) {
        ACCUMULATE(sum, 1, MPI_INT64_T, MPI_SUM);
        ACCUMULATE(xor, 1, MPI_INT64_T, MPI_BXOR);
        ACCUMULATE(and, 1, MPI_INT64_T, MPI_BAND);
        if (to == (rank + 1) % ranks) {
            ACCUMULATE(replaced, 1, MPI_INT64_T, MPI_REPLACE);
        }
        ACCUMULATE(or, 1, MPI_INT64_T, MPI_BOR);
        ACCUMULATE(greatest, 1, MPI_UINT64_T, MPI_MAX);
        ACCUMULATE(logical, 1, MPI_INT32_T, MPI_LOR);
        ACCUMULATE(narrow, 1, MPI_INT32_T, MPI_SUM);
        ACCUMULATE(least, 1, MPI_INT32_T, MPI_MIN);
        ACCUMULATE(real, 1, MPI_DOUBLE, MPI_SUM);
        ACCUMULATE(reals, ELEMENTS, MPI_DOUBLE, MPI_SUM);
    }
    end(w, s);
    const int to = (rank + 1) % ranks;
    totals fetched;
    begin(w, s);
    MPI_Get_accumulate(NULL, 0, MPI_BYTE, &fetched, sizeof fetched, MPI_BYTE, to, w->at[to], sizeof fetched, MPI_BYTE,
                       MPI_NO_OP, w->win);
    end(w, s);
    for (size_t i = 0; i < sizeof want; i++) {
        require(w->memory[i] == ((uint8_t *) &want)[i], "wrong byte of the totals", (long) i);
        require(((uint8_t *) &fetched)[i] == w->memory[i], "wrong byte of the fetched totals", (long) i);
    }
    MPI_Barrier(WORLD);
}

typedef struct {
    int64_t added, swapped, locked, pair[2];
    int32_t narrow_added, narrow_swapped;
} counters;

#define COUNTER(field) to, w->at[to] + (MPI_Aint) offsetof(counters, field)

#define INCREMENT_BY_SWAPPING(field, type, mpi_type)                                                                  \
    for (type guess = 0, found = -1;; guess = found) {                                                                \
        const type more = guess + 1;                                                                                  \
        MPI_Compare_and_swap(&more, &guess, &found, mpi_type, COUNTER(field), w->win);                                \
        MPI_Win_flush(to, w->win);                                                                                    \
        if (found == guess) {                                                                                         \
            break;                                                                                                    \
        }                                                                                                             \
    }

/* All ranks count in every way at the last one, which alone has memory. Each value must be handed out once. */
static void contend(flavour f, int rounds)
{
    const int to = ranks - 1;
    window only = make(f, rank == to ? sizeof(counters) : 0), *w = &only;
    const int64_t ones[2] = {1, 1}, total = (int64_t) ranks * rounds;
    int64_t drawn = 0, old, pair[2];
    int32_t narrow;
    begin(w, LOCK_ALL);
    for (int i = 0; i < rounds; i++) {
        MPI_Fetch_and_op(ones, &old, MPI_INT64_T, COUNTER(added), MPI_SUM, w->win);
        MPI_Fetch_and_op(&(int32_t){1}, &narrow, MPI_INT32_T, COUNTER(narrow_added), MPI_SUM, w->win);
        MPI_Get_accumulate(ones, 2, MPI_INT64_T, pair, 2, MPI_INT64_T, COUNTER(pair), 2, MPI_INT64_T, MPI_SUM, w->win);
        MPI_Win_flush(to, w->win);
        drawn += old + narrow + pair[0] + pair[1];
        INCREMENT_BY_SWAPPING(swapped, int64_t, MPI_INT64_T);
        INCREMENT_BY_SWAPPING(narrow_swapped, int32_t, MPI_INT32_T);
    }
    end(w, LOCK_ALL);
    for (int i = 0; i < rounds; i++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, to, 0, w->win);
        MPI_Get(&old, 1, MPI_INT64_T, COUNTER(locked), 1, MPI_INT64_T, w->win);
        MPI_Win_flush(to, w->win);
        old++;
        MPI_Put(&old, 1, MPI_INT64_T, COUNTER(locked), 1, MPI_INT64_T, w->win);
        MPI_Win_unlock(to, w->win);
    }
    MPI_Allreduce(MPI_IN_PLACE, &drawn, 1, MPI_INT64_T, MPI_SUM, WORLD);
    require(drawn == 4 * total * (total - 1) / 2, "a value was handed out twice", drawn);
    const counters want = {total, total, total, {total, total}, total, total};
    require(rank != to || memcmp(w->memory, &want, sizeof want) == 0, "an increment was lost", total);
    discard(w);
}
