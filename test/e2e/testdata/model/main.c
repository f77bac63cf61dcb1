/* Checks random, legal uses of MPI-3's one-sided communication against a model.
 *
 *     model SEED ROUNDS         runs the rounds from 0 to ROUNDS - 1
 *     model SEED ROUNDS ROUND   prints the plan of that one round, and runs it
 *
 * If the variable MODEL_ALLOCATES is set, all windows come from MPI_Win_allocate.
 * A round depends only on that, the seed, its own number and the number of ranks.
 * plan.h says what a round is, expect.c predicts its outcome, and judge.c compares. */
#include "epoch.h"
#include "expect.h"

#include <stdlib.h>

static long long payload_size(const story *st, const call *c)
{
    long long record_size = 0;
    for (int i = 0; i < st->record.field_count; i++) {
        int size;
        MPI_Type_size(st->record.fields[i]->type, &size);
        record_size += size;
    }
    return record_size * (c->target_layout->elements / st->record.field_count);
}

/* Adds up, for each target, the bytes that this rank puts. Allocated windows
 * do not count, because ranks on one host may reach those without any transport. */
static void count_puts(const plan *p, long long *bytes_put)
{
    if (p->flavour == ALLOCATED) {
        return;
    }
    for (const epoch *e = p->epochs; e < p->epochs + p->epoch_count; e++) {
        for (const story *st = e->stories; st < e->stories + e->story_count; st++) {
            for (const call *c = st->calls; c < st->calls + st->call_count; c++) {
                if (c->origin == rank && c->verb == PUT && !c->to_nobody) {
                    bytes_put[st->target] += payload_size(st, c);
                }
            }
        }
    }
}

static void run_round(const plan *p)
{
    window w = open_window(p, predict(p));
    for (const epoch *e = p->epochs; e < p->epochs + p->epoch_count; e++) {
        if (e->style == FENCE) {
            run_fence_epoch(&w, e);
        } else if (e->style == POST_START) {
            run_post_epoch(&w, e);
        } else {
            run_passive_epoch(&w, e);
        }
    }
    judge_round(&w);
    close_window(&w);
}

int main(int argc, char **argv)
{
    if (argc != 3 && argc != 4) {
        fputs("usage: model SEED ROUNDS [ROUND]\n", stderr);
        return 2;
    }
    /* A complaint is written in one piece, so that those of several ranks do not mix. */
    static char complaints[1 << 16];
    setvbuf(stderr, complaints, _IOFBF, sizeof complaints);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);

    job_seed = strtoull(argv[1], NULL, 10);
    const bool one_round = argc == 4;
    const int first = one_round ? atoi(argv[3]) : 0;
    const int end = one_round ? first + 1 : atoi(argv[2]);
    long long bytes_put[ranks];
    memset(bytes_put, 0, sizeof bytes_put);
    for (current_round = first; current_round < end; current_round++) {
        const plan p = random_plan(branch((stream) {job_seed}, current_round));
        if (one_round && rank == 0) {
            print_plan(&p);
        }
        run_round(&p);
        count_puts(&p, bytes_put);
        release_all();
    }
    MPI_Finalize();

    if (rank == 0) {
        for (int target = 0; target < ranks; target++) {
            printf("put %lld bytes to rank %d\n", bytes_put[target], target);
        }
        puts("passed");
    }
    return 0;
}
