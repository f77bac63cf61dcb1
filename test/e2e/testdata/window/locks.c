/* locks all DIRECTORY: three ranks contend for the lock on one rank's memory. */
#include "outside.h"

static int64_t read_word(const window *w, int target, int index)
{
    int64_t value;
    MPI_Get(&value, 1, MPI_INT64_T, target, w->at[target] + 8 * index, 1, MPI_INT64_T, w->win);
    MPI_Win_flush(target, w->win);
    return value;
}

static void write_word(const window *w, int target, int index, int64_t value)
{
    MPI_Put(&value, 1, MPI_INT64_T, target, w->at[target] + 8 * index, 1, MPI_INT64_T, w->win);
    MPI_Win_flush(target, w->win);
}

enum { FIRST, SECOND, FLAG, WORDS };

/* Writers count in two words, one after the other. No reader may see them differ, and no count may be lost. */
static void exclusion(const window *w, int target)
{
    enum { ROUNDS = 50 };
    for (int i = 0; i < ROUNDS; i++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, w->win);
        const int64_t count = read_word(w, target, FIRST) + 1;
        write_word(w, target, FIRST, count);
        usleep(1); /* lets the others run, however few cores there are */
        write_word(w, target, SECOND, count);
        MPI_Win_unlock(target, w->win);

        MPI_Win_lock(MPI_LOCK_SHARED, target, 0, w->win);
        const int64_t first = read_word(w, target, FIRST);
        usleep(1);
        require(read_word(w, target, SECOND) == first, "a reader and a writer had the lock together", first);
        MPI_Win_unlock(target, w->win);
    }
    MPI_Barrier(WORLD);
    const int64_t total = ((int64_t *) w->memory)[SECOND];
    require(rank != target || total == ranks * ROUNDS, "two writers had the lock together", total);
}

enum { HOLDER, WRITER, READER };

/* All ranks call this. It returns in the asker once that has the lock, and in the witness once the asker has asked:
 * only from inside MPI_Win_lock, or after it, can the asker acknowledge a synchronous send. */
static void lock_before_witness(const window *w, int target, int asker, int lock_type, int witness)
{
    MPI_Request probe = MPI_REQUEST_NULL;
    if (rank == asker) {
        MPI_Irecv(NULL, 0, MPI_BYTE, witness, 1, WORLD, &probe);
    }
    const char *path = next_file();
    if (rank == asker) {
        create_file(path);
        MPI_Win_lock(lock_type, target, 0, w->win);
        MPI_Wait(&probe, MPI_STATUS_IGNORE);
    } else if (rank == witness) {
        await_file(path);
        MPI_Ssend(NULL, 0, MPI_BYTE, asker, 1, WORLD);
    }
}

/* The holder has a shared lock, the writer asks for an exclusive one, and then the reader for a shared one.
 * This returns whether the reader was served after the writer. */
static bool writer_goes_first(const window *w, int target, bool holder_awaits_reader)
{
    static int64_t value = 100;
    int has_seen_value = false;
    value++;
    if (rank == HOLDER) {
        MPI_Win_lock(MPI_LOCK_SHARED, target, 0, w->win);
    }
    MPI_Barrier(WORLD);
    lock_before_witness(w, target, WRITER, MPI_LOCK_EXCLUSIVE, READER);
    lock_before_witness(w, target, READER, MPI_LOCK_SHARED, HOLDER);
    if (rank == WRITER) {
        write_word(w, target, FLAG, value);
    } else if (rank == READER) {
        has_seen_value = read_word(w, target, FLAG) == value;
    }
    if (holder_awaits_reader && rank != WRITER) {
        swap(HOLDER + READER - rank, HOLDER + READER - rank, 1, 0);
    }
    MPI_Win_unlock(target, w->win);
    MPI_Bcast(&has_seen_value, 1, MPI_INT, READER, WORLD);
    MPI_Barrier(WORLD);
    return has_seen_value;
}

static void reader_passes_writer(const window *w, int target)
{
    require(!writer_goes_first(w, target, true), "the writer got in beside the holder", target);
}

/* A reader gives way only for a while, so a slow holder may spoil some of the tries. */
static void reader_gives_way(const window *w, int target)
{
    for (int tries = 0; !writer_goes_first(w, target, false); tries++) {
        require(tries < 1000, "readers always overtake a waiting writer", target);
    }
}

/* Two readers poll for a writer's value. Each holds the lock nearly all the time, so it is seldom free. */
static void writer_gets_its_turn(const window *w, int target)
{
    enum { VALUE = 2, READS_PER_LOCK = 4 };
    if (rank == WRITER) {
        MPI_Barrier(WORLD);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, w->win);
        write_word(w, target, FLAG, VALUE);
    } else {
        MPI_Win_lock(MPI_LOCK_SHARED, target, 0, w->win);
        MPI_Barrier(WORLD);
        for (int reads = 1; read_word(w, target, FLAG) != VALUE; reads++) {
            if (reads % READS_PER_LOCK == 0) {
                MPI_Win_unlock(target, w->win);
                MPI_Win_lock(MPI_LOCK_SHARED, target, 0, w->win);
            }
        }
    }
    MPI_Win_unlock(target, w->win);
    MPI_Barrier(WORLD);
}

/* In the next two, the reader's rank is only the target. */
enum { TARGET = READER };

/* Under MPI_Win_lock_all, an operation travels with the request for the lock. It must still wait for the holder. */
static void operation_awaits_lock(const window *w)
{
    enum { BEFORE = 7, AFTER = 8 };
    if (rank == HOLDER) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, TARGET, 0, w->win);
        write_word(w, TARGET, FLAG, BEFORE);
    }
    MPI_Barrier(WORLD);
    if (rank == WRITER) {
        MPI_Win_lock_all(0, w->win);
        MPI_Put(&(int64_t){AFTER}, 1, MPI_INT64_T, TARGET, w->at[TARGET] + 8 * FLAG, 1, MPI_INT64_T, w->win);
        MPI_Win_flush_local(TARGET, w->win);
    }
    /* This message follows the put on its link. */
    if (rank != HOLDER) {
        swap(WRITER + TARGET - rank, WRITER + TARGET - rank, 1, 0);
    }
    MPI_Barrier(WORLD);
    if (rank == HOLDER) {
        require(read_word(w, TARGET, FLAG) == BEFORE, "a put did not wait for the lock", 0);
        MPI_Win_unlock(TARGET, w->win);
    } else if (rank == WRITER) {
        MPI_Win_unlock_all(w->win);
    }
    MPI_Barrier(WORLD);
    require(rank != TARGET || ((int64_t *) w->memory)[FLAG] == AFTER, "the put was lost", 0);
    MPI_Barrier(WORLD);
}

/* A holder that has nothing to complete does not wait for the target, and both then stay outside MPI. */
static void lock_passes_at_absent_target(const window *w)
{
    wait_outside_for(TARGET);
    if (rank == HOLDER) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, TARGET, 0, w->win);
    }
    wait_outside_for(HOLDER);
    lock_before_witness(w, TARGET, WRITER, MPI_LOCK_EXCLUSIVE, HOLDER);
    if (rank != TARGET) {
        MPI_Win_unlock(TARGET, w->win);
    }
    wait_outside_for(WRITER);
}

/* Each rank is the target once, and so plays its part on its own memory. */
static void all(char **args)
{
    directory = args[0];
    for (flavour f = CREATE; f <= ALLOCATE; f++) {
        window w = make(f, WORDS * sizeof(int64_t));
        for (int target = 0; target < ranks; target++) {
            exclusion(&w, target);
            reader_passes_writer(&w, target);
            writer_gets_its_turn(&w, target);
        }
        reader_gives_way(&w, HOLDER);
        lock_passes_at_absent_target(&w);
        if (f == CREATE) {
            operation_awaits_lock(&w);
        }
        discard(&w);
    }
}

int main(int argc, char **argv)
{
    static const scenario scenarios[] = {{"all", all}, {NULL, NULL}};
    return run_scenario(argc, argv, scenarios, MPI_THREAD_SINGLE);
}
