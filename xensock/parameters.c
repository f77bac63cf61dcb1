/* What can be known of parameters without Go, which defines them and checks their values. */
#include "xensock.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>

#include "parameters.h"

const xs_parameter xs_parameters[] = {XS_PARAMETERS, {0}};

enum { MAX_NAME = 64 };

/* The number of letters to add, drop or change in typed to get real. */
static size_t edit_distance(const char *typed, const char *real)
{
    const size_t length = strnlen(real, MAX_NAME);
    size_t row[MAX_NAME + 1];
    for (size_t j = 0; j <= length; j++) {
        row[j] = j;
    }
    for (; *typed != '\0'; typed++) {
        size_t diagonal = row[0];
        row[0]++;
        for (size_t j = 1; j <= length; j++) {
            size_t changed = diagonal + (tolower((unsigned char) *typed) != real[j - 1]);
            diagonal = row[j];
            size_t added_or_dropped = 1 + MIN(row[j], row[j - 1]);
            row[j] = MIN(changed, added_or_dropped);
        }
    }
    return row[length];
}

const char *xs_nearest_parameter(const char *name)
{
    static const char *const for_go_programs[] = {XS_GO_ONLY_PARAMETERS};
    for (size_t i = 0; i < sizeof for_go_programs / sizeof *for_go_programs; i++) {
        if (strcmp(name, for_go_programs[i]) == 0) {
            return NULL;
        }
    }
    const char *nearest = NULL;
    double shortest = 2;
    for (const xs_parameter *p = xs_parameters; p->name != NULL; p++) {
        if (strcmp(name, p->name) == 0) {
            return NULL;
        }
        /* The distance is relative to the two lengths, or every short word would be nearest to a short name. */
        double distance = (double) edit_distance(name, p->name) / (double) (strlen(name) + strlen(p->name));
        if (p->help != NULL && distance < shortest) {
            nearest = p->name;
            shortest = distance;
        }
    }
    return nearest;
}

/* Narrows the text from *start up to *end so that it has no white space at either end. */
static void trim(const char **start, const char **end)
{
    while (*start < *end && isspace((unsigned char) **start)) {
        (*start)++;
    }
    while (*start < *end && isspace((unsigned char) (*end)[-1])) {
        (*end)--;
    }
}

bool xs_is_on(const char *value)
{
    static const char *const ways_to_say_no[] = {"", XS_FALSE_WORDS};
    if (value == NULL) {
        return false;
    }
    const char *end = value + strlen(value);
    trim(&value, &end);
    /* Open MPI leaves the quotes on a value from a parameter file. */
    if (end - value >= 2 && value[0] == end[-1] && (value[0] == '"' || value[0] == '\'')) {
        value++;
        end--;
        trim(&value, &end);
    }
    const size_t length = (size_t) (end - value);
    for (size_t i = 0; i < sizeof ways_to_say_no / sizeof *ways_to_say_no; i++) {
        if (strlen(ways_to_say_no[i]) == length && strncasecmp(value, ways_to_say_no[i], length) == 0) {
            return false;
        }
    }
    return true;
}
