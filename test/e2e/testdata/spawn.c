/* spawn SCENARIO [ARGUMENT...]: jobs that start others. Each child is this
 * program, in the scenario "child". */
#include <glob.h>
#include <stdbool.h>

#include "check.h"

static char *program;

/* Every rank of one side swaps with every rank of the other. */
static void talk(MPI_Comm other)
{
    int peers;
    MPI_Comm_remote_size(other, &peers);
    for (int peer = 0; peer < peers; peer++) {
        for (int size = 1; size < 400000; size *= 70) {
            uint8_t *out = filled(size, size + rank), *in = blank(size);
            MPI_Sendrecv(out, size, MPI_BYTE, peer, 0, in, size, MPI_BYTE, peer, 0, other, MPI_STATUS_IGNORE);
            verify(in, size, size + peer);
            free(out);
        }
    }
}

static void merge(MPI_Comm other, int last)
{
    MPI_Comm both;
    int peers, one = 1, sum;
    MPI_Comm_remote_size(other, &peers);
    MPI_Intercomm_merge(other, last, &both);
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, both);
    require(sum == ranks + peers, "the size of the merged communicator", sum);
    MPI_Comm_free(&both);
}

static MPI_Comm start(int count, char *fate, char *host)
{
    MPI_Comm children;
    MPI_Info info;
    MPI_Info_create(&info);
    if (host != NULL) {
        MPI_Info_set(info, "host", host);
        MPI_Info_set(info, "bind_to", "none");
    }
    MPI_Comm_spawn(program, (char *[]){"child", fate, NULL}, count, info, 0, WORLD, &children, MPI_ERRCODES_IGNORE);
    MPI_Info_free(&info);
    talk(children);
    return children;
}

/* child FATE: "returns" through a port after it has disconnected, "leaves" or
 * "vanishes" after that, or "deserts" before. */
static void child(char **args)
{
    MPI_Comm parents;
    MPI_Comm_get_parent(&parents);
    talk(parents);
    if (strcmp(args[0], "deserts") == 0) {
        _exit(0);
    }
    if (strcmp(args[0], "leaves") == 0) {
        MPI_Comm_disconnect(&parents);
        exit(MPI_Finalize());
    }
    if (strcmp(args[0], "vanishes") == 0) {
        MPI_Comm_disconnect(&parents);
        usleep(100000);
        _exit(0);
    }
    char port[MPI_MAX_PORT_NAME];
    merge(parents, 1);
    MPI_Bcast(port, sizeof port, MPI_CHAR, 0, parents);
    MPI_Comm_disconnect(&parents);
    MPI_Comm_connect(port, MPI_INFO_NULL, 0, WORLD, &parents);
    talk(parents);
    MPI_Comm_disconnect(&parents);
    exit(MPI_Finalize()); /* it is for the parent to say "passed" */
}

/* Counts this process's descriptors that are eventfds, or else those that are not. */
static int count_descriptors(bool of_events)
{
    glob_t descriptors;
    require(glob("/proc/self/fd/*", 0, NULL, &descriptors) == 0, "glob", 0);
    int count = 0;
    for (size_t i = 0; i < descriptors.gl_pathc; i++) {
        char target[64] = "";
        const bool is_open = readlink(descriptors.gl_pathv[i], target, sizeof target - 1) > 0;
        const bool is_event = strstr(target, "[eventfd]") != NULL;
        count += is_open && is_event == of_events;
    }
    globfree(&descriptors);
    return count;
}

/* The descriptors of this process but for its eventfds, and its mappings of local rings. */
static int holdings(void)
{
    int count = count_descriptors(false);
    FILE *maps = fopen("/proc/self/maps", "r");
    for (char line[512]; fgets(line, sizeof line, maps) != NULL;) {
        count += strstr(line, "memfd:xensock") != NULL;
    }
    fclose(maps);
    return count;
}

static void progress(void)
{
    int flag;
    usleep(10000);
    MPI_Iprobe(MPI_ANY_SOURCE, 0, WORLD, &flag, MPI_STATUS_IGNORE);
}

static void await_holdings(int most)
{
    for (int i = 0; holdings() > most; i++) {
        require(i < 3000, "descriptors or mappings are left over", holdings() - most);
        progress();
    }
}

/* again ROUNDS [HOST]: two children come and go in each round, and leave nothing behind. */
static void again(char **args)
{
    swap((rank + 1) % ranks, (rank + ranks - 1) % ranks, 1, 0);
    int before = holdings();
    const int events_before = count_descriptors(true);
    for (int round = 0; round < atoi(args[0]); round++) {
        char port[MPI_MAX_PORT_NAME] = "";
        MPI_Comm children = start(2, "returns", args[1]);
        merge(children, 0);
        if (rank == 0) {
            MPI_Open_port(MPI_INFO_NULL, port);
        }
        MPI_Bcast(port, sizeof port, MPI_CHAR, rank == 0 ? MPI_ROOT : MPI_PROC_NULL, children);
        MPI_Comm_disconnect(&children);
        MPI_Comm_accept(port, MPI_INFO_NULL, 0, WORLD, &children);
        talk(children);
        MPI_Comm_disconnect(&children);
        /* The first local offer opens a socket that stays. */
        await_holdings(before + 1);
        /* The rank's first sleep and its helper each make an alarm that stays. */
        require(count_descriptors(true) <= events_before + 2, "eventfds are left over", round);
    }
}

/* parted: a rank frees what earlier jobs have left when it meets the next. The first child stays, and
 * returns at the end. Only then does it talk to rank 1, which must find it again. */
static void parted(char **args)
{
    char port[MPI_MAX_PORT_NAME] = "";
    MPI_Comm first;
    MPI_Comm_spawn(program, (char *[]){"sleeper", NULL}, 1, MPI_INFO_NULL, 0, WORLD, &first, MPI_ERRCODES_IGNORE);
    if (rank == 0) {
        MPI_Open_port(MPI_INFO_NULL, port);
        MPI_Send(port, sizeof port, MPI_CHAR, 0, 0, first);
    }
    MPI_Comm_disconnect(&first);
    const int before = holdings();
    const int events_before = count_descriptors(true);
    for (int round = 0; round < atoi(args[0]); round++) {
        MPI_Comm children = start(1, "leaves", NULL);
        MPI_Comm_disconnect(&children);
        /* The first local offer opens a socket that stays. */
        await_holdings(before + 1);
        /* The rank's first sleep and its helper each make an alarm that stays. */
        require(count_descriptors(true) <= events_before + 2, "eventfds are left over", round);
        for (int i = 0; i < 20; i++) {
            progress();
        }
    }
    MPI_Comm_accept(port, MPI_INFO_NULL, 0, WORLD, &first);
    talk(first);
    MPI_Comm_disconnect(&first);
    fprintf(stderr, "rank %d is about to finalize\n", rank);
}

static void sleeper(char **args)
{
    char port[MPI_MAX_PORT_NAME];
    MPI_Comm parents;
    MPI_Comm_get_parent(&parents);
    MPI_Recv(port, sizeof port, MPI_CHAR, 0, 0, parents, MPI_STATUS_IGNORE);
    MPI_Comm_disconnect(&parents);
    MPI_Comm_connect(port, MPI_INFO_NULL, 0, WORLD, &parents);
    talk(parents);
    MPI_Comm_disconnect(&parents);
    exit(MPI_Finalize());
}

/* outlive: a child ends without MPI_Finalize, after it has disconnected. */
static void outlive(char **args)
{
    MPI_Comm children = start(1, "vanishes", NULL);
    int connected = holdings();
    MPI_Comm_disconnect(&children);
    await_holdings(connected - 1);
    for (int i = 0; i < 20; i++) {
        progress();
    }
}

/* deserted: it does so while it is still needed. */
static void deserted(char **args)
{
    MPI_Recv(NULL, 0, MPI_BYTE, 0, 0, start(1, "deserts", NULL), MPI_STATUS_IGNORE);
}

int main(int argc, char **argv)
{
    static const scenario scenarios[] = {
        {"child", child}, {"again", again}, {"outlive", outlive}, {"deserted", deserted},
        {"parted", parted}, {"sleeper", sleeper}, {NULL, NULL},
    };
    program = argv[0];
    return run_scenario(argc, argv, scenarios, MPI_THREAD_SINGLE);
}
