/* deaths all: under ULFM, rank 0 waits for ranks that die. Rank 1 survives, and each further one is the
 * victim of one case, with a window of its own. A victim stops itself first, so that its helper answers nothing. */
#include <signal.h>

#include "window.h"

#ifndef MPI_ERR_PROC_FAILED
#define MPI_ERR_PROC_FAILED MPI_ERR_OTHER /* only so that this compiles without ULFM */
#endif
#define LOST(call) EXPECT(MPI_ERR_PROC_FAILED, call)

enum { SURVIVOR = 1, FIRST_VICTIM = 2, SIZE = 1 << 20 };

typedef struct {
    int rank, pid;
    MPI_Group group;
    window w;
} victim;

static bool is_stopped(int pid)
{
    char path[64], state = 0;
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    FILE *stat = fopen(path, "r");
    require(stat != NULL && fscanf(stat, "%*d %*s %c", &state) == 1, "cannot read the state of this process", pid);
    fclose(stat);
    return state == 'T';
}

static void stop(const victim *v)
{
    MPI_Send(NULL, 0, MPI_BYTE, v->rank, 0, WORLD);
    while (!is_stopped(v->pid)) {
        usleep(500);
    }
}

static void die(const victim *v)
{
    kill(v->pid, SIGKILL);
}

static void in_flush(const victim *v)
{
    const MPI_Win win = v->w.win;
    int64_t old = 7;
    SUCCEEDS(MPI_Win_lock(MPI_LOCK_SHARED, v->rank, 0, win));
    stop(v);
    SUCCEEDS(MPI_Fetch_and_op(&(int64_t){1}, &old, MPI_INT64_T, v->rank, 0, MPI_SUM, win));
    SUCCEEDS(MPI_Put(v->w.memory, SIZE, MPI_BYTE, v->rank, 0, SIZE, MPI_BYTE, win));
    die(v);
    LOST(MPI_Win_flush(v->rank, win));
    require(old == 7, "a failed fetch changed its result", old);
    LOST(MPI_Get(&old, 1, MPI_INT64_T, v->rank, 0, 1, MPI_INT64_T, win));
    LOST(MPI_Win_unlock(v->rank, win));
}

static void in_unlock(const victim *v)
{
    SUCCEEDS(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, v->rank, 0, v->w.win));
    stop(v);
    SUCCEEDS(MPI_Put(v->w.memory, 1, MPI_BYTE, v->rank, 0, 1, MPI_BYTE, v->w.win));
    die(v);
    LOST(MPI_Win_unlock(v->rank, v->w.win));
}

static void in_lock(const victim *v)
{
    stop(v);
    die(v);
    LOST(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, v->rank, 0, v->w.win));
}

static void in_request(const victim *v)
{
    uint8_t *result = filled(SIZE, 1);
    MPI_Request request;
    SUCCEEDS(MPI_Win_lock(MPI_LOCK_SHARED, v->rank, 0, v->w.win));
    stop(v);
    SUCCEEDS(MPI_Rget(result, SIZE, MPI_BYTE, v->rank, 0, SIZE, MPI_BYTE, v->w.win, &request));
    die(v);
    LOST(MPI_Wait(&request, MPI_STATUS_IGNORE));
    verify(result, SIZE, 1);
    LOST(MPI_Win_unlock(v->rank, v->w.win));
}

static void in_wait(const victim *v)
{
    stop(v);
    SUCCEEDS(MPI_Win_post(v->group, 0, v->w.win));
    die(v);
    LOST(MPI_Win_wait(v->w.win));
}

static void in_complete(const victim *v)
{
    stop(v);
    SUCCEEDS(MPI_Win_start(v->group, 0, v->w.win));
    SUCCEEDS(MPI_Put(v->w.memory, 1, MPI_BYTE, v->rank, 0, 1, MPI_BYTE, v->w.win));
    die(v);
    LOST(MPI_Win_complete(v->w.win));
}

/* The victim has locked the memory of both survivors. */
static void with_locks(const victim *v)
{
    stop(v);
    die(v);
    for (int target = SURVIVOR; target >= 0; target--) {
        SUCCEEDS(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, v->w.win));
        SUCCEEDS(MPI_Put(&(uint8_t){9}, 1, MPI_BYTE, target, 0, 1, MPI_BYTE, v->w.win));
        SUCCEEDS(MPI_Win_unlock(target, v->w.win));
    }
}

/* The same, where the locks lie in memory that the ranks share. */
static void with_locks_in_segment(const victim *v)
{
    with_locks(v);
}

static void (*const cases[])(const victim *v) = {
    with_locks_in_segment, in_flush, in_unlock, in_lock, in_request, in_wait, in_complete, with_locks,
};
enum { CASES = sizeof cases / sizeof *cases };

static victim prepare(int i)
{
    const bool is_in_segment = cases[i] == with_locks_in_segment, has_locks = is_in_segment || cases[i] == with_locks;
    victim v = {.rank = FIRST_VICTIM + i, .pid = getpid(), .w = make(is_in_segment ? ALLOCATE : CREATE, SIZE)};
    MPI_Group everyone;
    MPI_Comm_group(WORLD, &everyone);
    MPI_Group_incl(everyone, 1, &v.rank, &v.group);
    MPI_Group_free(&everyone);
    MPI_Win_set_errhandler(v.w.win, MPI_ERRORS_RETURN);
    for (int target = 0; has_locks && rank == v.rank && target <= SURVIVOR; target++) {
        SUCCEEDS(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, v.w.win));
    }
    MPI_Bcast(&v.pid, 1, MPI_INT, v.rank, WORLD);
    return v;
}

/* MPI_Finalize has to free the windows. */
static void all(char **args)
{
    victim victims[CASES];
    require(ranks == FIRST_VICTIM + CASES, "it needs this many ranks", FIRST_VICTIM + CASES);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    for (int i = 0; i < CASES; i++) {
        victims[i] = prepare(i);
    }
    /* No rank may still be in a collective when the first dies. */
    MPI_Gather(&rank, 1, MPI_INT, (int[FIRST_VICTIM + CASES]){0}, 1, MPI_INT, 0, WORLD);
    if (rank == 0) {
        for (int i = 0; i < CASES; i++) {
            cases[i](&victims[i]);
        }
        SUCCEEDS(MPI_Send(NULL, 0, MPI_BYTE, SURVIVOR, 0, WORLD));
    } else {
        SUCCEEDS(MPI_Recv(NULL, 0, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE));
    }
    if (rank >= FIRST_VICTIM) {
        raise(SIGSTOP);
    }
    require(victims[CASES - 1].w.memory[0] == 9, "the put under a dead rank's lock was lost", 0);
}

int main(int argc, char **argv)
{
    static const scenario scenarios[] = {{"all", all}, {NULL, NULL}};
    return run_scenario(argc, argv, scenarios, MPI_THREAD_SINGLE);
}
