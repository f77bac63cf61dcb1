/* The limit that cgroups put on threads. */
#include "runtime.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

/* Returns false if the file is missing, or says "max". */
static bool read_number(const char *directory, const char *name, long long *number)
{
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", directory, name);
    FILE *file = fopen(path, "re");
    if (file == NULL) {
        return false;
    }
    bool found = fscanf(file, "%lld", number) == 1;
    fclose(file);
    return found;
}

/* The tightest of a cgroup and those above it counts. */
static long long threads_left_in(const char *mount, const char *cgroup)
{
    char directory[PATH_MAX + 32];
    snprintf(directory, sizeof directory, "%s%s", mount, cgroup);
    long long left = LLONG_MAX;
    while (strlen(directory) >= strlen(mount)) {
        long long most, present;
        if (read_number(directory, "pids.max", &most) && read_number(directory, "pids.current", &present) && most - present < left) {
            left = most - present;
        }
        *strrchr(directory, '/') = '\0';
    }
    return left;
}

long long xs_threads_left_in_cgroup(void)
{
    FILE *list = fopen("/proc/self/cgroup", "re");
    if (list == NULL) {
        return LLONG_MAX;
    }
    long long left = LLONG_MAX;
    char line[PATH_MAX], cgroup[PATH_MAX];
    /* Only one of the two versions can have the controller. */
    while (left == LLONG_MAX && fgets(line, sizeof line, list) != NULL) {
        if (sscanf(line, "%*d:pids:%[^\n]", cgroup) == 1) {
            left = threads_left_in("/sys/fs/cgroup/pids", cgroup);
        } else if (sscanf(line, "0::%[^\n]", cgroup) == 1) {
            left = threads_left_in("/sys/fs/cgroup", cgroup);
        }
    }
    fclose(list);
    return left;
}
