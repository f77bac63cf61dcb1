/* Preloaded into any MPI program, this drains a rank's guest in the middle of its epochs on allocated windows.
 *
 *     DRAINER_SCRIPT  is run by sh, and is to drain the guest and resume it
 *     DRAINER_SEED    chooses the rank that runs it, and at which of its operations
 *     DRAINER_GAP     is the most operations before that, counted from the creation of an allocated window
 *     DRAINER_DRAINS  is how often it is run
 *
 * A window that is allocated soon after a drain would use messages. So it is allocated again until it lies in shared
 * pages, in all ranks whose first window did. At the end, rank 0 prints how many drains there were. */
#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static MPI_Win armed = MPI_WIN_NULL; /* the window during which this rank is to drain */
static int countdown;                /* of operations on it */
static int drains;                   /* by this rank */
static bool had_shared_pages;

static int setting(const char *name)
{
    const char *value = getenv(name);
    return value == NULL ? 0 : atoi(value);
}

static bool is_shared(const void *memory)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    unsigned long start, end;
    char access[5];
    bool found = false;
    while (!found && fscanf(maps, "%lx-%lx %4s%*[^\n]", &start, &end, access) == 3) {
        found = start <= (uintptr_t) memory && (uintptr_t) memory < end && access[3] == 's';
    }
    fclose(maps);
    return found;
}

static int sum_over(MPI_Comm comm, int value)
{
    PMPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, comm);
    return value;
}

/* The ranks take turns, so that only one guest is drained at a time. */
static void arm(MPI_Comm comm, MPI_Win win, bool has_shared_pages)
{
    static unsigned windows;
    int rank, ranks;
    PMPI_Comm_rank(comm, &rank);
    PMPI_Comm_size(comm, &ranks);
    const int done = sum_over(comm, drains);
    const unsigned seed = (unsigned) setting("DRAINER_SEED");
    unsigned state = seed + windows++;
    const bool has_turn = done < setting("DRAINER_DRAINS") && (seed + (unsigned) done) % (unsigned) ranks == (unsigned) rank;
    if (has_turn && has_shared_pages) {
        armed = win;
        countdown = 1 + rand_r(&state) % setting("DRAINER_GAP");
    }
}

int MPI_Win_allocate(MPI_Aint size, int unit, MPI_Info info, MPI_Comm comm, void *base, MPI_Win *win)
{
    int ranks;
    PMPI_Comm_size(comm, &ranks);
    for (;;) {
        const int error = PMPI_Win_allocate(size, unit, info, comm, base, win);
        if (error != MPI_SUCCESS || ranks == 1) {
            return error;
        }
        const bool has_shared_pages = size > 0 && is_shared(*(void **) base);
        had_shared_pages |= has_shared_pages;
        const bool is_recovering = size > 0 && had_shared_pages && !has_shared_pages;
        if (sum_over(comm, is_recovering) == 0) {
            arm(comm, *win, has_shared_pages);
            return MPI_SUCCESS;
        }
        PMPI_Win_free(win);
        usleep(50000);
    }
}

int MPI_Win_free(MPI_Win *win)
{
    if (*win == armed) {
        armed = MPI_WIN_NULL;
    }
    return PMPI_Win_free(win);
}

int MPI_Finalize(void)
{
    int rank;
    PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
    const int total = sum_over(MPI_COMM_WORLD, drains);
    if (rank == 0) {
        fprintf(stderr, "drainer: %d drains\n", total);
    }
    return PMPI_Finalize();
}

static void count_operation(MPI_Win win)
{
    if (win != armed || __atomic_sub_fetch(&countdown, 1, __ATOMIC_RELAXED) != 0) {
        return;
    }
    drains++;
    unsetenv("LD_PRELOAD");
    if (system("sh \"$DRAINER_SCRIPT\"") != 0) {
        fputs("FAILED: the drain\n", stderr);
        PMPI_Abort(MPI_COMM_WORLD, 1);
    }
}

#define COUNTED(name, parameters, arguments) \
    int MPI_##name parameters                \
    {                                        \
        count_operation(win);                \
        return PMPI_##name arguments;        \
    }
#define BUFFER(name) void *name, int name##_count, MPI_Datatype name##_type
#define PASSED(name) name, name##_count, name##_type
#define TARGET int target, MPI_Aint at, int count, MPI_Datatype type

COUNTED(Put, (const BUFFER(from), TARGET, MPI_Win win), (PASSED(from), target, at, count, type, win))
COUNTED(Get, (BUFFER(to), TARGET, MPI_Win win), (PASSED(to), target, at, count, type, win))
COUNTED(Accumulate, (const BUFFER(from), TARGET, MPI_Op op, MPI_Win win), (PASSED(from), target, at, count, type, op, win))
COUNTED(Get_accumulate, (const BUFFER(from), BUFFER(to), TARGET, MPI_Op op, MPI_Win win),
        (PASSED(from), PASSED(to), target, at, count, type, op, win))
COUNTED(Fetch_and_op, (const void *from, void *to, MPI_Datatype type, int target, MPI_Aint at, MPI_Op op, MPI_Win win),
        (from, to, type, target, at, op, win))
COUNTED(Compare_and_swap, (const void *from, const void *expected, void *to, MPI_Datatype type, int target, MPI_Aint at, MPI_Win win),
        (from, expected, to, type, target, at, win))
COUNTED(Win_unlock, (int target, MPI_Win win), (target, win))
COUNTED(Win_flush, (int target, MPI_Win win), (target, win))
