/* window FLAVOUR FLAGS OFFSET SAMPLES KEY...: short samples of rank 0's operations on rank 1's
 * window, which is "created" or "allocated". A key is OPERATION/SYNCHRONISATION/BYTES, with the names
 * in the two tables below. The time is for one operation, with its share of the synchronisation. */
#include "sampling.h"

enum { MOST_BYTES = 4 << 20, BURST = 64 };

static MPI_Win win;
static MPI_Group other;
static char *fetched;

typedef void operation(char *buffer, int size);

static void put(char *buffer, int size)
{
    MPI_Put(buffer, size, MPI_BYTE, 1, 0, size, MPI_BYTE, win);
}

static void get(char *buffer, int size)
{
    MPI_Get(buffer, size, MPI_BYTE, 1, 0, size, MPI_BYTE, win);
}

static void accumulate(char *buffer, int size)
{
    MPI_Accumulate(buffer, size / 4, MPI_UNSIGNED, 1, 0, size / 4, MPI_UNSIGNED, MPI_SUM, win);
}

static void get_accumulate(char *buffer, int size)
{
    MPI_Get_accumulate(buffer, size / 4, MPI_UNSIGNED, fetched, size / 4, MPI_UNSIGNED, 1, 0, size / 4, MPI_UNSIGNED, MPI_SUM, win);
}

static void fetch_and_add(char *buffer, int size)
{
    MPI_Fetch_and_op(buffer, fetched, MPI_UINT64_T, 1, 0, MPI_SUM, win);
}

static void compare_and_swap(char *buffer, int size)
{
    MPI_Compare_and_swap(buffer, buffer + 4, fetched, MPI_INT, 1, 0, win);
}

static void nothing(char *buffer, int size)
{
}

/* Every second block of so many ints. */
static MPI_Datatype strided(int size, int block)
{
    static MPI_Datatype type = MPI_DATATYPE_NULL;
    static int made_for[2];
    if (made_for[0] != size || made_for[1] != block) {
        if (type != MPI_DATATYPE_NULL) {
            MPI_Type_free(&type);
        }
        MPI_Type_vector(size / 4 / block, block, 2 * block, MPI_UNSIGNED, &type);
        MPI_Type_commit(&type);
        made_for[0] = size;
        made_for[1] = block;
    }
    return type;
}

static void strided_put(char *buffer, int size)
{
    MPI_Put(buffer, size / 4, MPI_UNSIGNED, 1, 0, 1, strided(size, 1), win);
}

static void strided_get(char *buffer, int size)
{
    MPI_Get(buffer, size / 4, MPI_UNSIGNED, 1, 0, 1, strided(size, 1), win);
}

static void strided_accumulate(char *buffer, int size)
{
    MPI_Accumulate(buffer, size / 4, MPI_UNSIGNED, 1, 0, 1, strided(size, 1), MPI_SUM, win);
}

static void get_rows(char *buffer, int size)
{
    MPI_Get(buffer, size / 4, MPI_UNSIGNED, 1, 0, 1, strided(size, 4096), win);
}

static void put_and_wait(char *buffer, int size)
{
    MPI_Request request;
    MPI_Rput(buffer, size, MPI_BYTE, 1, 0, size, MPI_BYTE, win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void get_and_wait(char *buffer, int size)
{
    MPI_Request request;
    MPI_Rget(buffer, size, MPI_BYTE, 1, 0, size, MPI_BYTE, win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static const struct {
    const char *name;
    operation *start;
} operations[] = {
    {"put", put}, {"get", get}, {"acc", accumulate}, {"getacc", get_accumulate}, {"fetch", fetch_and_add},
    {"swap", compare_and_swap}, {"nothing", nothing}, {"stridedput", strided_put}, {"stridedget", strided_get},
    {"stridedacc", strided_accumulate}, {"rowsget", get_rows}, {"rput", put_and_wait}, {"rget", get_and_wait},
};

/* Each of these returns the seconds for one operation. */
typedef double synchronisation(operation *start, char *buffer, int size, int trips);

static double in_bursts(operation *start, char *buffer, int size, int trips, int burst)
{
    if (rank == 1) {
        return 0;
    }
    MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, win);
    const double begin = MPI_Wtime();
    for (int i = 0; i < trips; i++) {
        for (int j = 0; j < burst; j++) {
            start(buffer, size);
        }
        MPI_Win_flush(1, win);
    }
    const double seconds = MPI_Wtime() - begin;
    MPI_Win_unlock(1, win);
    return seconds / trips / burst;
}

static double with_flush(operation *start, char *buffer, int size, int trips)
{
    return in_bursts(start, buffer, size, trips, 1);
}

static double with_rare_flush(operation *start, char *buffer, int size, int trips)
{
    return in_bursts(start, buffer, size, trips, BURST);
}

static double with_lock(operation *start, char *buffer, int size, int trips)
{
    const double begin = MPI_Wtime();
    for (int i = 0; rank == 0 && i < trips; i++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, win);
        start(buffer, size);
        MPI_Win_unlock(1, win);
    }
    return (MPI_Wtime() - begin) / trips;
}

static double with_lock_all(operation *start, char *buffer, int size, int trips)
{
    const double begin = MPI_Wtime();
    for (int i = 0; rank == 0 && i < trips; i++) {
        MPI_Win_lock_all(0, win);
        start(buffer, size);
        MPI_Win_unlock_all(win);
    }
    return (MPI_Wtime() - begin) / trips;
}

static double with_fence(operation *start, char *buffer, int size, int trips)
{
    MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
    const double begin = MPI_Wtime();
    for (int i = 0; i < trips; i++) {
        if (rank == 0) {
            start(buffer, size);
        }
        MPI_Win_fence(i + 1 < trips ? 0 : MPI_MODE_NOSUCCEED, win);
    }
    return (MPI_Wtime() - begin) / trips;
}

static double with_post(operation *start, char *buffer, int size, int trips)
{
    const double begin = MPI_Wtime();
    for (int i = 0; i < trips; i++) {
        if (rank == 0) {
            MPI_Win_start(other, 0, win);
            start(buffer, size);
            MPI_Win_complete(win);
        } else {
            MPI_Win_post(other, 0, win);
            MPI_Win_wait(win);
        }
    }
    return (MPI_Wtime() - begin) / trips;
}

/* The target is outside MPI, and leaves its core free. Only the first trip counts. */
static double with_absent_target(operation *start, char *buffer, int size, int trips)
{
    usleep(rank == 0 ? 2000 : 10000);
    return with_lock(start, buffer, size, 1);
}

static const struct {
    const char *name;
    synchronisation *time;
} synchronisations[] = {
    {"flush", with_flush}, {"burst", with_rare_flush}, {"lock", with_lock},          {"lockall", with_lock_all},
    {"fence", with_fence}, {"post", with_post},        {"absent", with_absent_target},
};

static double window_time(const series *s, int trips)
{
    const double seconds = synchronisations[s->synchronisation].time(operations[s->operation].start, s->buffer, s->size, trips);
    MPI_Barrier(MPI_COMM_WORLD);
    return seconds;
}

static series series_for(const char *key)
{
    char operation_name[16] = "", synchronisation_name[16] = "";
    series s = {.time = window_time, .operation = -1, .synchronisation = -1};
    sscanf(key, "%15[a-z]/%15[a-z]/%d", operation_name, synchronisation_name, &s.size);
    for (size_t i = 0; i < sizeof operations / sizeof *operations; i++) {
        s.operation = strcmp(operations[i].name, operation_name) == 0 ? (int) i : s.operation;
    }
    for (size_t i = 0; i < sizeof synchronisations / sizeof *synchronisations; i++) {
        s.synchronisation = strcmp(synchronisations[i].name, synchronisation_name) == 0 ? (int) i : s.synchronisation;
    }
    if (s.operation < 0 || s.synchronisation < 0 || 2 * s.size > MOST_BYTES) {
        fprintf(stderr, "no such key: %s\n", key);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    return s;
}

int main(int argc, char **argv)
{
    MPI_Group world;
    char *memory;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, 1, &(int){1 - rank}, &other);
    take_a_core();
    map_flags(argv[2], argv[3]);
    fetched = calloc(1, MOST_BYTES);
    if (strcmp(argv[1], "allocated") == 0) {
        MPI_Win_allocate(MOST_BYTES, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &memory, &win);
    } else {
        memory = aligned_alloc(4096, MOST_BYTES);
        MPI_Win_create(memory, MOST_BYTES, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    }
    memset(memory, 0, MOST_BYTES);
    MPI_Barrier(MPI_COMM_WORLD);
    measure(atoi(argv[4]), argc - 5, argv + 5, series_for);
    MPI_Win_free(&win);
    MPI_Finalize();
    return 0;
}
