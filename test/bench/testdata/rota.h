/* Several jobs of two ranks take turns at the cores, and sleep in between. They so meet the same floors.
 * rota.go starts the jobs one by one, and knows this layout. */
#include <limits.h>
#include <linux/futex.h>
#include <mpi.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

typedef struct {
    uint32_t jobs;  /* 0 if each job runs alone, or if one has failed */
    uint32_t steps; /* a rank adds one when it joins, and one at the end of each turn */
} rota_page;

typedef struct {
    rota_page *page; /* NULL if the job runs alone */
    uint32_t lap;    /* the steps in which every rank has one turn */
    uint32_t due;    /* the step at which this job's next turn begins */
} rota;

static uint32_t rota_step(rota_page *page)
{
    const uint32_t before = __atomic_fetch_add(&page->steps, 1, __ATOMIC_SEQ_CST);
    if (before % 2 == 1) {
        syscall(SYS_futex, &page->steps, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
    }
    return before;
}

static void rota_wait(rota_page *page, uint32_t due)
{
    for (;;) {
        const uint32_t steps = __atomic_load_n(&page->steps, __ATOMIC_SEQ_CST);
        if (steps >= due) {
            return;
        }
        if (__atomic_load_n(&page->jobs, __ATOMIC_SEQ_CST) == 0) {
            MPI_Abort(MPI_COMM_WORLD, 1);
        }
        syscall(SYS_futex, &page->steps, FUTEX_WAIT, steps, &(struct timespec){.tv_sec = 2}, NULL, 0);
    }
}

static rota rota_join(rota_page *page)
{
    if (page == NULL || page->jobs == 0) {
        return (rota){0};
    }
    const uint32_t lap = 2 * page->jobs;
    const uint32_t place = rota_step(page) / 2;
    return (rota){page, lap, lap + 2 * place};
}

static void rota_begin_turn(const rota *r)
{
    if (r->page != NULL) {
        rota_wait(r->page, r->due);
    }
}

static void rota_end_turn(rota *r)
{
    if (r->page != NULL) {
        r->due += r->lap;
        rota_step(r->page);
    }
}

/* Waits until every job has had as many turns as this one, whose ending would disturb them. */
static void rota_leave(const rota *r)
{
    if (r->page != NULL) {
        rota_wait(r->page, r->due / r->lap * r->lap);
    }
}
