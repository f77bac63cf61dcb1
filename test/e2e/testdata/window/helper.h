/* What /proc says about libxensock's helper thread. */
#include "window.h"

#include <glob.h>

typedef struct {
    bool exists, is_asleep;
    long switches; /* of context */
} helper_state;

static inline helper_state read_thread(const char *path)
{
    helper_state state = {0};
    char line[256];
    long count;
    FILE *status = fopen(path, "r");
    if (status == NULL) {
        return state;
    }
    while (fgets(line, sizeof line, status) != NULL) {
        state.exists |= strcmp(line, "Name:\txensock-helper\n") == 0;
        state.is_asleep |= strcmp(line, "State:\tS (sleeping)\n") == 0;
        if (sscanf(line, "voluntary_ctxt_switches: %ld", &count) == 1 || sscanf(line, "nonvoluntary_ctxt_switches: %ld", &count) == 1) {
            state.switches += count;
        }
    }
    fclose(status);
    return state;
}

static inline helper_state read_helper(void)
{
    helper_state state = {0};
    glob_t threads;
    require(glob("/proc/self/task/*/status", 0, NULL, &threads) == 0, "cannot list the threads", 0);
    for (size_t i = 0; i < threads.gl_pathc && !state.exists; i++) {
        state = read_thread(threads.gl_pathv[i]);
    }
    globfree(&threads);
    return state;
}

/* The thread gives itself its name, and so lacks that until it has run. */
static inline void await_helper(void)
{
    for (int tries = 0; !read_helper().exists; tries++) {
        require(tries < 20000, "there is no helper thread", tries);
        usleep(1000);
    }
}
