/* traffic SCENARIO [ARGUMENT...]: jobs that must deliver every byte. */
#include <pthread.h>
#include <signal.h>
#include <sys/time.h>

#include "check.h"

/* all SIZE...: every rank swaps each size with every other. */
static void all(char **args)
{
    for (; *args != NULL; args++) {
        for (int step = 1; step < ranks; step++) {
            swap((rank + step) % ranks, (rank + ranks - step) % ranks, atoi(*args), 0);
        }
    }
}

/* near LIMIT...: every size close to each limit, with or without any of ob1's
 * headers, in both directions at once; and synchronously, which takes an answer. */
static void near(char **args)
{
    for (; *args != NULL; args++) {
        int limit = atoi(*args), peer = rank ^ 1;
        for (int size = limit > 96 ? limit - 96 : 0; size <= limit + 8; size++) {
            swap(peer, peer, size, 0);
            uint8_t *out = filled(size, size), *in = blank(size);
            MPI_Request request;
            MPI_Issend(out, size, MPI_BYTE, peer, 1, WORLD, &request);
            MPI_Recv(in, size, MPI_BYTE, peer, 1, WORLD, MPI_STATUS_IGNORE);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
            verify(in, size, size);
            free(out);
        }
    }
}

/* types: elements with gaps between them, short and long, plain and buffered. */
static void types(char **args)
{
    const MPI_Datatype elements[] = {MPI_BYTE, MPI_SHORT, MPI_DOUBLE, MPI_C_LONG_DOUBLE_COMPLEX};
    const int counts[] = {1, 7, 100, 5000, 100000};
    MPI_Buffer_attach(blank(32 << 20), 32 << 20);
    for (int n = 0; n < 4 * 5 * 2; n++) {
        int width, count = counts[n / 4 % 5], peer = rank ^ 1;
        MPI_Datatype gaps;
        MPI_Type_size(elements[n % 4], &width);
        MPI_Type_vector(count, 2, 3, elements[n % 4], &gaps);
        MPI_Type_commit(&gaps);
        size_t extent = (size_t) count * 3 * width;
        uint8_t *out = filled(extent, n), *in = blank(extent);
        MPI_Request request;
        (n < 20 ? MPI_Isend : MPI_Ibsend)(out, 1, gaps, peer, 0, WORLD, &request);
        MPI_Recv(in, 1, gaps, peer, 0, WORLD, MPI_STATUS_IGNORE);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        for (size_t i = 0; i < extent; i++) {
            /* Open MPI 5 does not keep a long double's padding, with any BTL. */
            int padding = elements[n % 4] == MPI_C_LONG_DOUBLE_COMPLEX && i % 16 >= 10;
            require(i / width % 3 == 2 ? in[i] == 0 : padding || in[i] == out[i], "wrong byte with this datatype", n);
        }
        MPI_Type_free(&gaps);
        free(in);
        free(out);
    }
}

/* huge: one message of more than 4 GiB. */
static void huge(char **args)
{
    const size_t words = (1 << 29) + 1001;
    uint64_t *buffer = (uint64_t *) blank(words * 8);
    if (rank == 0) {
        /* Pages that are never written take no memory. */
        for (size_t i = 0; i < words; i += 100003) {
            buffer[i] = i + 1;
        }
        buffer[words - 1] = 1;
        MPI_Send(buffer, (int) words, MPI_UINT64_T, 1, 0, WORLD);
    } else {
        MPI_Recv(buffer, (int) words, MPI_UINT64_T, 0, 0, WORLD, MPI_STATUS_IGNORE);
        for (size_t i = 0; i < words; i++) {
            require(buffer[i] == (i == words - 1 ? 1 : i % 100003 == 0 ? i + 1 : 0), "wrong word", (long) i);
        }
    }
}

/* one SIZE: one message, to a rank that has never heard of the sender. */
static void one(char **args)
{
    int size = atoi(args[0]);
    if (rank == 0) {
        MPI_Send(filled(size, 0), size, MPI_BYTE, 1, 0, WORLD);
    } else {
        uint8_t *in = blank(size);
        MPI_Recv(in, size, MPI_BYTE, MPI_ANY_SOURCE, 0, WORLD, MPI_STATUS_IGNORE);
        verify(in, size, 0);
    }
}

/* eager SIZE...: prints for each size whether its send ends before it is received. */
static void eager(char **args)
{
    for (; *args != NULL; args++) {
        int size = atoi(*args), done;
        uint8_t *buffer = blank(size);
        MPI_Request request = MPI_REQUEST_NULL;
        if (rank == 0) {
            MPI_Isend(buffer, size, MPI_BYTE, 1, 1, WORLD, &request);
        }
        swap(1 - rank, 1 - rank, 1, 0);
        swap(1 - rank, 1 - rank, 1, 0);
        MPI_Test(&request, &done, MPI_STATUS_IGNORE);
        say(done ? "eager" : "waits");
        swap(1 - rank, 1 - rank, 1, 0);
        if (rank == 1) {
            MPI_Recv(buffer, size, MPI_BYTE, 0, 1, WORLD, MPI_STATUS_IGNORE);
        }
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
}

enum { FLOOD = 10000, FLOOD_SIZE = 1000, LONG = 1 << 20 };

static void flood(MPI_Request *requests)
{
    for (int i = 0; i < FLOOD; i++) {
        MPI_Isend(filled(FLOOD_SIZE, i), FLOOD_SIZE, MPI_BYTE, 1, 0, WORLD, &requests[i]);
    }
}

static void drain(void)
{
    for (int i = 0; i < FLOOD; i++) {
        uint8_t *in = blank(FLOOD_SIZE);
        MPI_Recv(in, FLOOD_SIZE, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
        verify(in, FLOOD_SIZE, i);
    }
}

/* Starts a long send that has a gap. For a contiguous one, the helper would empty the ring to find the acknowledgement. */
static void send_with_gap(int to, int tag, MPI_Request *request)
{
    const uint8_t *bytes = filled(LONG, tag);
    uint8_t *out = blank(LONG + 1);
    out[0] = bytes[0];
    memcpy(out + 2, bytes + 1, LONG - 1);
    MPI_Datatype with_gap;
    MPI_Type_indexed(2, (int[]){1, LONG - 1}, (int[]){0, 2}, MPI_BYTE, &with_gap);
    MPI_Type_commit(&with_gap);
    MPI_Isend(out, 1, with_gap, to, tag, WORLD, request);
    MPI_Type_free(&with_gap);
}

/* sleeper FILE: rank 1 stays out of MPI until rank 0 has filled the way to it,
 * has queued an acknowledgement behind that, and has talked to rank 2. */
static void sleeper(char **args)
{
    static MPI_Request requests[FLOOD + 1];
    if (rank == 0) {
        swap(1, 1, 1, 2);
        swap(1, 1, 1, 3);
        flood(requests);
        uint8_t *in = blank(LONG);
        MPI_Irecv(in, LONG, MPI_BYTE, 1, 1, WORLD, &requests[FLOOD]);
        for (int i = 0; i < 20; i++) {
            swap(2, 2, i << 14, 0);
        }
        int done;
        MPI_Test(&requests[FLOOD - 1], &done, MPI_STATUS_IGNORE);
        require(!done, "the flood did not fill the way", 0);
        fclose(fopen(args[0], "w"));
        MPI_Waitall(FLOOD + 1, requests, MPI_STATUSES_IGNORE);
        verify(in, LONG, 1);
    } else if (rank == 1) {
        swap(0, 0, 1, 2);
        send_with_gap(0, 1, &requests[0]);
        swap(0, 0, 1, 3); /* by when the long message's first fragment has left */
        while (access(args[0], F_OK) != 0) {
            usleep(1000);
        }
        drain();
        MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    } else {
        for (int i = 0; i < 20; i++) {
            swap(0, 0, i << 14, 0);
        }
    }
}

/* hasty: rank 0 calls MPI_Finalize with all its sends outstanding. */
static void hasty(char **args)
{
    static MPI_Request requests[FLOOD];
    if (rank == 0) {
        flood(requests);
        for (int i = 0; i < FLOOD; i++) {
            MPI_Request_free(&requests[i]);
        }
    } else {
        sleep(1);
        drain();
        usleep(200000);
        int flag; /* progress, with the sender gone */
        MPI_Iprobe(0, 0, WORLD, &flag, MPI_STATUS_IGNORE);
    }
}

static void *thread(void *tag)
{
    for (int i = 0; i < 300; i++) {
        swap(1 - rank, 1 - rank, i * i % 70000, (int) (intptr_t) tag);
    }
    return NULL;
}

/* threads: several threads of each rank talk at once. */
static void threads(char **args)
{
    pthread_t ids[3];
    for (intptr_t i = 0; i < 3; i++) {
        require(pthread_create(&ids[i], NULL, thread, (void *) i) == 0, "pthread_create", i);
    }
    for (int i = 0; i < 3; i++) {
        pthread_join(ids[i], NULL);
    }
}

static volatile sig_atomic_t alarms;

static void greedy_handler(int number)
{
    volatile char stack[64 << 10];
    for (size_t i = 0; i < sizeof stack; i += 8) {
        stack[i] = 0x55;
    }
    alarms++;
}

/* signals: a handler that needs much stack runs all the time. */
static void signals(char **args)
{
    signal(SIGALRM, greedy_handler);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL);
    for (int more = 1; more;) {
        swap(1 - rank, 1 - rank, 5000, 0);
        more = alarms < 1500;
        MPI_Bcast(&more, 1, MPI_INT, 0, WORLD);
    }
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
}

/* crash [STATUS]: rank 1 calls MPI_Abort with the status, or else faults. */
static void crash(char **args)
{
    swap(1 - rank, 1 - rank, 1, 0);
    if (rank == 1) {
        MPI_Abort(WORLD, *(volatile char *) args[0] - '0');
    }
    swap(1, 1, 1, 0);
}

/* until FILE: ranks 0 and 1 print their process IDs, and talk until FILE exists.
 * They rest after each round for the microseconds in TRAFFIC_REST, if that is set. */
static void until(char **args)
{
    const char *rest = getenv("TRAFFIC_REST");
    swap(1 - rank, 1 - rank, LONG, 0);
    printf("ready %d %d\n", rank, getpid());
    fflush(stdout);
    for (int i = 0, stop = 0; !stop; i++) {
        swap(1 - rank, 1 - rank, i * 997 % 100000, 0);
        stop = access(args[0], F_OK) == 0;
        MPI_Bcast(&stop, 1, MPI_INT, 0, WORLD);
        if (rest != NULL) {
            usleep(atoi(rest));
        }
    }
}

int main(int argc, char **argv)
{
    static const scenario scenarios[] = {
        {"all", all},         {"near", near},   {"types", types},     {"huge", huge},   {"one", one}, {"eager", eager},
        {"sleeper", sleeper}, {"hasty", hasty}, {"threads", threads}, {"until", until},
        {"signals", signals}, {"crash", crash}, {NULL, NULL},
    };
    int threaded = argc > 1 && strcmp(argv[1], "threads") == 0;
    return run_scenario(argc, argv, scenarios, threaded ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE);
}
