/* words WORD...: prints, for each, the nearest parameter and whether it means yes. */
#include <stdio.h>

#include "xensock/xensock.h"

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        const char *nearest = xs_nearest_parameter(argv[i]);
        printf("%s %s\n", nearest != NULL ? nearest : "itself", xs_is_on(argv[i]) ? "on" : "off");
    }
    return 0;
}
