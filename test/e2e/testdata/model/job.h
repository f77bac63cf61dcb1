/* What every part of the program needs: who we are, memory, and a way to fail. */
#ifndef MODEL_JOB_H
#define MODEL_JOB_H

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define LENGTH(array) ((int) (sizeof(array) / sizeof((array)[0])))

extern int rank, ranks;
extern uint64_t job_seed;
extern int current_round;

/* Returns zeroed memory, aligned for any type, that lasts until this thread calls release_all(). */
void *allocate(size_t count, size_t size);
void release_all(void);

/* Prints the seed, the round and a message. The caller may print details before abort_job(). */
void complain(const char *format, ...) __attribute__((format(printf, 1, 2)));
_Noreturn void abort_job(void);

static inline ptrdiff_t smaller(ptrdiff_t a, ptrdiff_t b)
{
    return a < b ? a : b;
}

static inline ptrdiff_t larger(ptrdiff_t a, ptrdiff_t b)
{
    return a > b ? a : b;
}

#endif
