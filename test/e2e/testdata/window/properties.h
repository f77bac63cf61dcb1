/* A window's attributes and info keys. */
#include "window.h"

static void *attribute(MPI_Win win, int key)
{
    void *value;
    int found;
    MPI_Win_get_attr(win, key, &value, &found);
    require(found, "this attribute is missing", key);
    return value;
}

static void attributes(flavour f)
{
    const int names[] = {[CREATE] = MPI_WIN_FLAVOR_CREATE, [ALLOCATE] = MPI_WIN_FLAVOR_ALLOCATE, [DYNAMIC] = MPI_WIN_FLAVOR_DYNAMIC};
    const MPI_Aint size = 100 + rank;
    window w = make(f, size);
    require(attribute(w.win, MPI_WIN_BASE) == (f == DYNAMIC ? MPI_BOTTOM : w.memory), "wrong base", f);
    require(*(MPI_Aint *) attribute(w.win, MPI_WIN_SIZE) == (f == DYNAMIC ? 0 : size), "wrong size", f);
    require(*(int *) attribute(w.win, MPI_WIN_DISP_UNIT) == 1, "wrong unit", f);
    require(*(int *) attribute(w.win, MPI_WIN_CREATE_FLAVOR) == names[f], "wrong flavour", f);
    require(*(int *) attribute(w.win, MPI_WIN_MODEL) == MPI_WIN_UNIFIED, "wrong memory model", f);
    discard(&w);
}

static void has_info(MPI_Win win, const char *key, const char *wanted)
{
    MPI_Info info;
    char value[MPI_MAX_INFO_VAL + 1];
    int found;
    MPI_Win_get_info(win, &info);
    MPI_Info_get(info, key, MPI_MAX_INFO_VAL, value, &found);
    require(found && strcmp(value, wanted) == 0, key, found);
    MPI_Info_free(&info);
}

static void info_keys(void)
{
    static const struct {
        const char *key, *usual, *other;
    } keys[] = {
        {"no_locks", "false", "true"},
        {"accumulate_ordering", "rar,raw,war,waw", "none"},
        {"accumulate_ops", "same_op_no_op", "same_op"},
        {"same_size", "false", "true"},
        {"same_disp_unit", "false", "true"},
    };
    const int count = sizeof keys / sizeof *keys;
    MPI_Win plain, hinted;
    MPI_Info info;
    void *memory;
    MPI_Info_create(&info);
    for (int i = 0; i < count; i++) {
        MPI_Info_set(info, keys[i].key, keys[i].other);
    }
    MPI_Win_allocate(8, 1, MPI_INFO_NULL, WORLD, &memory, &plain);
    MPI_Win_allocate(8, 1, info, WORLD, &memory, &hinted);
    for (int i = 0; i < count; i++) {
        has_info(plain, keys[i].key, keys[i].usual);
        has_info(hinted, keys[i].key, keys[i].other);
    }
    MPI_Win_set_errhandler(hinted, MPI_ERRORS_RETURN);
    EXPECT(MPI_ERR_RMA_SYNC, MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, hinted));

    MPI_Info_set(info, "no_locks", "false");
    MPI_Win_set_info(hinted, info);
    has_info(hinted, "no_locks", "false");
    SUCCEEDS(MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, hinted));
    SUCCEEDS(MPI_Win_unlock(rank, hinted));
    MPI_Info_free(&info);
    MPI_Win_free(&plain);
    MPI_Win_free(&hinted);
}
