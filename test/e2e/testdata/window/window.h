/* What the programs in this folder share: windows of each flavour, and epochs of each style. */
#ifndef WINDOW_H
#define WINDOW_H

#include <stdbool.h>

#include "../check.h"

typedef enum { CREATE, ALLOCATE, DYNAMIC, FLAVOURS } flavour;
typedef enum { FENCE, LOCK, LOCK_ALL, POST, STYLES } style;

/* The length of the arrays in transfers.h and atomics.h. */
enum { ELEMENTS = 48 };

/* Unless MPI allocates a window's memory, so many zeros lie outside the window on either side. */
enum { MARGIN = 64 };

typedef struct {
    MPI_Win win;
    flavour flavour;
    uint8_t *memory;
    size_t size;
    MPI_Aint *at; /* the displacement of each rank's memory */
} window;

static inline window make(flavour f, size_t size)
{
    window w = {.flavour = f, .size = size, .at = calloc(ranks, sizeof(MPI_Aint))};
    w.memory = f == ALLOCATE ? NULL : blank(size + 2 * MARGIN) + MARGIN;
    if (f == ALLOCATE) {
        MPI_Win_allocate(size, 1, MPI_INFO_NULL, WORLD, &w.memory, &w.win);
    } else if (f == CREATE) {
        MPI_Win_create(w.memory, size, 1, MPI_INFO_NULL, WORLD, &w.win);
    } else {
        MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &w.win);
        MPI_Win_attach(w.win, w.memory, size);
        MPI_Get_address(w.memory, &w.at[rank]);
        MPI_Allgather(MPI_IN_PLACE, 1, MPI_AINT, w.at, 1, MPI_AINT, WORLD);
    }
    memset(w.memory, 0, size);
    MPI_Barrier(WORLD);
    return w;
}

static inline void discard(window *w)
{
    MPI_Win_free(&w->win);
    free(w->flavour == ALLOCATE ? NULL : w->memory - MARGIN);
    free(w->at);
}

/* Starts an epoch in which all ranks may reach all. */
static inline void begin(const window *w, style s)
{
    MPI_Group all;
    MPI_Barrier(WORLD);
    if (s == FENCE) {
        MPI_Win_fence(MPI_MODE_NOPRECEDE, w->win);
    } else if (s == LOCK_ALL) {
        MPI_Win_lock_all(0, w->win);
    } else if (s == POST) {
        MPI_Comm_group(WORLD, &all);
        MPI_Win_post(all, 0, w->win);
        MPI_Win_start(all, 0, w->win);
        MPI_Group_free(&all);
    }
    for (int to = 0; s == LOCK && to < ranks; to++) {
        MPI_Win_lock(MPI_LOCK_SHARED, to, 0, w->win);
    }
}

static inline int first_error(int earlier, int later)
{
    return earlier != MPI_SUCCESS ? earlier : later;
}

/* Ends that epoch. It can return an error only under MPI_ERRORS_RETURN. */
static inline int end(const window *w, style s)
{
    int error = MPI_SUCCESS;
    if (s == FENCE) {
        return MPI_Win_fence(MPI_MODE_NOSUCCEED, w->win);
    }
    if (s == POST) {
        error = MPI_Win_complete(w->win);
        return first_error(error, MPI_Win_wait(w->win));
    }
    if (s == LOCK_ALL) {
        error = MPI_Win_unlock_all(w->win);
    }
    for (int to = 0; s == LOCK && to < ranks; to++) {
        error = first_error(error, MPI_Win_unlock(to, w->win));
    }
    MPI_Barrier(WORLD);
    return error;
}

static inline int class_of(int error)
{
    int error_class;
    MPI_Error_class(error, &error_class);
    return error_class;
}

static inline void expect(int error_class, int error, const char *call, int line)
{
    if (class_of(error) != error_class) {
        fprintf(stderr, "rank %d: %s gave error class %d, and not %d\n", rank, call, class_of(error), error_class);
        require(false, "wrong result on this line", line);
    }
}

#define EXPECT(error_class, call) expect(error_class, call, #call, __LINE__)
#define SUCCEEDS(call) EXPECT(MPI_SUCCESS, call)

static inline bool is_zero(const uint8_t *bytes, size_t size)
{
    return bytes[0] == 0 && memcmp(bytes, bytes + 1, size - 1) == 0;
}

/* Returns a committed type of so many int64_t, with a gap of the same size after each but the last. */
static inline MPI_Datatype every_second(int count)
{
    MPI_Datatype type;
    MPI_Type_vector(count, 1, 2, MPI_INT64_T, &type);
    MPI_Type_commit(&type);
    return type;
}

#endif
