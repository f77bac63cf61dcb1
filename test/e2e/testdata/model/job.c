#include "job.h"

#include <stdarg.h>
#include <stdlib.h>

int rank, ranks;
uint64_t job_seed;
int current_round;

typedef struct allocation {
    struct allocation *previous;
    max_align_t memory[];
} allocation;

static _Thread_local allocation *latest;

void *allocate(size_t count, size_t size)
{
    allocation *fresh = calloc(1, sizeof(allocation) + count * size);
    if (fresh == NULL) {
        complain("no memory for %zu bytes", count * size);
        abort_job();
    }
    fresh->previous = latest;
    latest = fresh;
    return fresh->memory;
}

void release_all(void)
{
    while (latest != NULL) {
        allocation *previous = latest->previous;
        free(latest);
        latest = previous;
    }
}

void complain(const char *format, ...)
{
    char message[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    fprintf(stderr, "rank %d of %d: FAILED with seed %llu in round %d: %s\n", rank, ranks,
            (unsigned long long) job_seed, current_round, message);
}

void abort_job(void)
{
    fflush(stderr);
    MPI_Abort(WORLD, 1);
    abort();
}
