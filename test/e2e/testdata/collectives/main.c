/* Checks the blocking collectives against a model.
 *
 *     collectives PLACEMENT SEED SCENARIO...
 *
 * team.h says what a placement is. These are the scenarios:
 *
 *     rounds N        runs N rounds of random calls
 *     round I         runs round I alone, which depends only on the seed and the placement
 *     threads N       runs N rounds in each of three threads, which have a communicator each
 *     sizes BYTES     makes every call, with every root, at sizes near each power of two up to BYTES
 *     bits            prints a digest of inexact reductions, which must be the same in every run
 *     order           checks barriers, and communicators that come and go
 *     ahead           lets some ranks run far ahead of another
 *     memory          checks that a long allgather needs little memory beside its result
 *     operators       checks the reductions that Open MPI's own operators get wrong
 *     network BYTES   prints what calls of that size send over the network
 *     deaths          kills ranks under ULFM, and ends the job
 *     until DIR       prints "ready", and runs rounds until the file DIR/stop exists */
#include "scenarios.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

enum { MOST_BYTES = 1 << 20, THREADS = 3, FIRST_SCENARIO = 3 };

static void run_numbered_round(int number, int most_bytes)
{
    current_round = number;
    run_round(branch((stream) {job_seed}, number), WORLD, most_bytes);
}

static void rounds(const char *count)
{
    for (int number = 0; number < atoi(count); number++) {
        run_numbered_round(number, MOST_BYTES);
    }
}

static void one_round(const char *number)
{
    run_numbered_round(atoi(number), MOST_BYTES);
}

typedef struct {
    pthread_t id;
    MPI_Comm comm;
    stream seed;
    int rounds;
} worker;

static void *work(void *argument)
{
    const worker *w = argument;
    for (int number = 0; number < w->rounds; number++) {
        run_round(branch(w->seed, number), w->comm, MOST_BYTES / 4);
    }
    return NULL;
}

static void threads(const char *count)
{
    worker workers[THREADS];
    for (int i = 0; i < THREADS; i++) {
        workers[i] = (worker) {.seed = branch((stream) {job_seed}, -1 - i), .rounds = atoi(count)};
        MPI_Comm_dup(WORLD, &workers[i].comm);
    }
    for (int i = 0; i < THREADS; i++) {
        require(pthread_create(&workers[i].id, NULL, work, &workers[i]) == 0, "cannot start a thread");
    }
    for (int i = 0; i < THREADS; i++) {
        pthread_join(workers[i].id, NULL);
        MPI_Comm_free(&workers[i].comm);
    }
}

/* A limit may lie a header below the power, and headers are multiples of eight bytes. */
static void sizes(const char *most)
{
    enum { LONGEST_HEADER = 64, STEP = 8 };
    const team world = team_of(WORLD);
    stream s = {job_seed};
    int turn = 0;
    MPI_Barrier(WORLD);
    for (int power = LONGEST_HEADER; power <= atoi(most); power *= 2) {
        for (int bytes = power - LONGEST_HEADER; bytes <= power + STEP; bytes += STEP) {
            for (collective which = BCAST; which < COLLECTIVES; which++) {
                plan p = plain_plan(&s, which, turn % ranks, bytes);
                p.is_in_place = one_in(&s, 3);
                check_plan(&p, &world);
                release_all();
            }
            turn++;
        }
    }
}

static void bits(const char *unused)
{
    const uint64_t digest = digest_of_reductions(WORLD, 2 * MOST_BYTES);
    require(digest_of_reductions(WORLD, 2 * MOST_BYTES) == digest, "the same reductions have given other bits");
    if (rank == 0) {
        printf("digest %016" PRIx64 "\n", digest);
    }
}

static void order(const char *unused)
{
    check_barriers();
    reuse_communicators();
}

static void ahead(const char *unused)
{
    run_ahead();
}

static void memory(const char *unused)
{
    gather_without_a_copy();
}

static void operators(const char *unused)
{
    check_operators();
}

static void network(const char *bytes)
{
    count_network_bytes(atoi(bytes));
}

static void deaths(const char *unused)
{
    survive_deaths();
}

static bool is_told_to_stop(const char *dir)
{
    char path[4096];
    snprintf(path, sizeof path, "%s/stop", dir);
    int stop = rank == 0 && access(path, F_OK) == 0;
    MPI_Bcast(&stop, 1, MPI_INT, 0, WORLD);
    return stop;
}

/* The bits of a result must not depend on the path that its operands took. */
static void until(const char *dir)
{
    const int most_bytes = MOST_BYTES / 4;
    const uint64_t digest = digest_of_reductions(WORLD, most_bytes);
    MPI_Alltoall(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, allocate(ranks, 1), 1, MPI_BYTE, WORLD);
    printf("ready %d %d\n", rank, getpid());
    fflush(stdout);
    for (int number = 0; !is_told_to_stop(dir); number++) {
        run_numbered_round(number, most_bytes);
        if (number % 4 == 0) {
            require(digest_of_reductions(WORLD, most_bytes) == digest, "the same reductions have given other bits");
        }
        if (rank == 0) {
            puts("round");
            fflush(stdout);
        }
    }
}

typedef struct {
    const char *name;
    void (*run)(const char *argument);
    int arguments;
} scenario;

static const scenario *scenario_named(const char *name)
{
    static const scenario scenarios[] = {
        {"rounds", rounds, 1},       {"round", one_round, 1}, {"threads", threads, 1}, {"sizes", sizes, 1},
        {"bits", bits, 0},           {"order", order, 0},     {"ahead", ahead, 0},     {"deaths", deaths, 0},
        {"operators", operators, 0}, {"network", network, 1}, {"until", until, 1},     {"memory", memory, 0},
    };
    for (int i = 0; i < LENGTH(scenarios); i++) {
        if (strcmp(scenarios[i].name, name) == 0) {
            return &scenarios[i];
        }
    }
    complain("there is no scenario %s", name);
    abort_job();
}

static int thread_level(int argc, char **argv)
{
    for (int i = FIRST_SCENARIO; i < argc; i++) {
        if (strcmp(argv[i], "threads") == 0) {
            return MPI_THREAD_MULTIPLE;
        }
    }
    return MPI_THREAD_SINGLE;
}

int main(int argc, char **argv)
{
    /* A complaint is written in one piece, so that those of several ranks do not mix. */
    static char complaints[1 << 16];
    setvbuf(stderr, complaints, _IOLBF, sizeof complaints);
    const int wanted = thread_level(argc, argv);
    int provided;
    MPI_Init_thread(&argc, &argv, wanted, &provided);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    require(provided >= wanted, "this Open MPI has no threads");
    require(argc > FIRST_SCENARIO, "usage: collectives PLACEMENT SEED SCENARIO...");
    place_ranks(argv[1]);
    job_seed = strtoull(argv[2], NULL, 10);

    create_user_operators();
    for (int i = FIRST_SCENARIO; i < argc; i++) {
        const scenario *s = scenario_named(argv[i]);
        i += s->arguments;
        require(i < argc, "a scenario lacks its argument");
        s->run(argv[i]);
    }
    free_user_operators();
    MPI_Finalize();
    if (rank == 0) {
        puts("passed");
    }
    return 0;
}
