/* rules all: what the standard says of a window, other than how it moves data. It needs two ranks or more. */
#include "attachments.h"
#include "bounds.h"
#include "epochs.h"
#include "properties.h"

static void all(char **args)
{
    for (flavour f = 0; f < FLAVOURS; f++) {
        bounds(f);
        epochs(f);
        attach_is_checked(f);
        attributes(f);
    }
    displacement_overflows();
    many_areas();
    info_keys();
}

int main(int argc, char **argv)
{
    static const scenario scenarios[] = {{"all", all}, {NULL, NULL}};
    return run_scenario(argc, argv, scenarios, MPI_THREAD_SINGLE);
}
