/* bulk SCENARIO [ARGUMENT...]: rank 0 issues much in one epoch, and neither it nor rank 1 may need memory for that. */
#include <sys/resource.h>

#include "window.h"

static long peak_kib(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

static void has_not_grown(long kib_before)
{
    require(peak_kib() - kib_before < 16 << 10, "this many KiB were spent on queues", peak_kib() - kib_before);
}

/* put or get COUNT SIZE: moves COUNT times SIZE bytes. */
static void move(char **args, bool by_put)
{
    const size_t count = atol(args[0]), size = atol(args[1]), total = count * size;
    const int source = by_put ? 0 : 1;
    window w = make(CREATE, total);
    for (size_t i = 0; rank == source && i < total; i++) {
        w.memory[i] = byte_at(i, 0);
    }
    const long before = peak_kib();
    begin(&w, FENCE);
    for (size_t at = 0; rank == 0 && at < total; at += size) {
        if (by_put) {
            MPI_Put(w.memory + at, size, MPI_BYTE, 1, at, size, MPI_BYTE, w.win);
        } else {
            MPI_Get(w.memory + at, size, MPI_BYTE, 1, at, size, MPI_BYTE, w.win);
        }
    }
    end(&w, FENCE);
    has_not_grown(before);
    verify(memcpy(blank(total), w.memory, total), total, 0);
    discard(&w);
}

static void put(char **args)
{
    move(args, true);
}

static void get(char **args)
{
    move(args, false);
}

enum { MILLION = 1000000, WORDS = 4 * MILLION };

/* In each step below, word i of rank 1 gains the value i. Rank 0 keeps what it fetches in its own window. */
static int64_t *operands, *words;

static void has_multiples(int count, int factor, const char *after)
{
    for (int i = 0; i < count; i++) {
        require(words[i] == (int64_t) factor * i, after, i);
    }
}

static void single_words(MPI_Win win)
{
    for (int i = 0; i < MILLION; i++) {
        MPI_Put(&operands[i], 1, MPI_INT64_T, 1, 8 * i, 1, MPI_INT64_T, win);
    }
    MPI_Win_flush(1, win);
    for (int i = 0; i < MILLION; i++) {
        MPI_Accumulate(&operands[i], 1, MPI_INT64_T, 1, 8 * i, 1, MPI_INT64_T, MPI_SUM, win);
    }
    MPI_Win_flush(1, win);
    for (int i = 0; i < MILLION; i++) {
        MPI_Fetch_and_op(&operands[i], &words[i], MPI_INT64_T, 1, 8 * i, MPI_SUM, win);
    }
    MPI_Win_flush(1, win);
    has_multiples(MILLION, 2, "wrong word from a fetch");
    for (int i = 0; i < MILLION; i++) {
        MPI_Get(&words[i], 1, MPI_INT64_T, 1, 8 * i, 1, MPI_INT64_T, win);
    }
    MPI_Win_flush(1, win);
    has_multiples(MILLION, 3, "wrong word from a get");
}

/* Each operation covers two words, so this adds to every word twice. The types take turns, and so are described again and again. */
static void strided_words(MPI_Win win)
{
    MPI_Datatype types[] = {every_second(2), every_second(2)};
    for (int i = 0; i < MILLION; i++) {
        const int first = i - i % 4 + i % 2;
        const MPI_Datatype type = types[i / 16 % 2];
        MPI_Accumulate(&operands[first], 1, type, 1, 8 * first, 1, type, MPI_SUM, win);
    }
    MPI_Win_flush(1, win);
    MPI_Type_free(&types[0]);
    MPI_Type_free(&types[1]);
}

static void all_words_at_once(MPI_Win win)
{
    MPI_Get_accumulate(operands, WORDS, MPI_INT64_T, words, WORDS, MPI_INT64_T, 1, 0, WORDS, MPI_INT64_T, MPI_SUM, win);
    MPI_Win_flush(1, win);
    has_multiples(MILLION, 5, "wrong word from a long fetch");
}

/* million: so many operations of each kind before a flush, and one of twice the memory that is allowed. */
static void million(char **args)
{
    window w = make(CREATE, WORDS * sizeof(int64_t));
    words = (int64_t *) w.memory;
    operands = (int64_t *) blank(w.size);
    for (int i = 0; i < WORDS; i++) {
        operands[i] = i;
    }
    const long before = peak_kib();
    begin(&w, LOCK_ALL);
    if (rank == 0) {
        single_words(w.win);
        strided_words(w.win);
        all_words_at_once(w.win);
    }
    end(&w, LOCK_ALL);
    has_not_grown(before);
    for (int i = 0; rank == 1 && i < WORDS; i++) {
        require(words[i] == (i < MILLION ? 6L : 1L) * i, "wrong word at the target", i);
    }
    discard(&w);
}

int main(int argc, char **argv)
{
    static const scenario scenarios[] = {{"put", put}, {"get", get}, {"million", million}, {NULL, NULL}};
    return run_scenario(argc, argv, scenarios, MPI_THREAD_SINGLE);
}
