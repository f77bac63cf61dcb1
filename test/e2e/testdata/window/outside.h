/* How ranks wait for each other outside MPI: through files in a directory that the test provides. */
#include "window.h"

static const char *directory;

/* Each step has a file. All ranks count the steps, whether or not they take part. */
static inline const char *next_file(void)
{
    static char path[4096];
    static int steps;
    snprintf(path, sizeof path, "%s/%d", directory, steps++);
    return path;
}

static inline void create_file(const char *path)
{
    fclose(fopen(path, "w"));
}

static inline void await_file(const char *path)
{
    while (access(path, F_OK) != 0) {
        usleep(100);
    }
}

/* All ranks call this, and the others stay outside MPI until the given one has. */
static inline void wait_outside_for(int awaited)
{
    const char *path = next_file();
    if (rank == awaited) {
        create_file(path);
    }
    await_file(path);
}
