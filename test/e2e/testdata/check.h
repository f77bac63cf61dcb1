/* What the test programs share: messages whose every byte is checked. */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD

static int rank, ranks;

static inline void require(int holds, const char *what, long detail)
{
    if (!holds) {
        fprintf(stderr, "rank %d: FAILED: %s (%ld)\n", rank, what, detail);
        MPI_Abort(WORLD, 1);
    }
}

static inline uint8_t byte_at(size_t i, long seed)
{
    return (uint8_t) (i * 31 + (i >> 8) * 7 + (i >> 16) + seed * 13);
}

static inline uint8_t *blank(size_t size)
{
    uint8_t *buffer = calloc(1, size + 1);
    require(buffer != NULL, "out of memory", (long) size);
    return buffer;
}

static inline uint8_t *filled(size_t size, long seed)
{
    uint8_t *buffer = blank(size);
    for (size_t i = 0; i < size; i++) {
        buffer[i] = byte_at(i, seed);
    }
    return buffer;
}

/* Checks a buffer from blank(), and frees it. */
static inline void verify(uint8_t *buffer, size_t size, long seed)
{
    for (size_t i = 0; i < size; i++) {
        require(buffer[i] == byte_at(i, seed), "wrong byte in a message of this size", (long) size);
    }
    require(buffer[size] == 0, "written beyond a message of this size", (long) size);
    free(buffer);
}

/* Sends to one rank while receiving from another. */
static inline void swap(int to, int from, int size, int tag)
{
    uint8_t *out = filled(size, size + rank), *in = blank(size);
    MPI_Status status;
    int count;
    MPI_Sendrecv(out, size, MPI_BYTE, to, tag, in, size, MPI_BYTE, from, tag, WORLD, &status);
    MPI_Get_count(&status, MPI_BYTE, &count);
    require(count == size, "wrong length", count);
    verify(in, size, size + from);
    free(out);
}

static inline void say(const char *line)
{
    if (rank == 0) {
        puts(line);
        fflush(stdout);
    }
}

typedef struct {
    const char *name;
    void (*run)(char **args);
} scenario;

/* Runs the scenario that the first argument names. Rank 0 then prints "passed". */
static inline int run_scenario(int argc, char **argv, const scenario *s, int thread_level)
{
    int provided;
    MPI_Init_thread(&argc, &argv, thread_level, &provided);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    while (argc > 1 && s->name != NULL && strcmp(s->name, argv[1]) != 0) {
        s++;
    }
    require(argc > 1 && s->name != NULL && provided == thread_level, "no such scenario", argc);
    s->run(argv + 2);
    MPI_Finalize();
    say("passed");
    return 0;
}
