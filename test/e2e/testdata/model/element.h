/* MPI's predefined C types and operations, and which of them go together. */
#ifndef MODEL_ELEMENT_H
#define MODEL_ELEMENT_H

#include "random.h"

/* The groups in which the standard lists the types that an operation allows. */
typedef enum {
    C_INTEGER = 1 << 0,
    MULTI_LANGUAGE = 1 << 1,
    FLOATING = 1 << 2,
    COMPLEX = 1 << 3,
    LOGICAL = 1 << 4,
    BYTE = 1 << 5,
    PAIR = 1 << 6,
    TEXT = 1 << 7,

    ANY_FAMILY = (1 << 8) - 1,
    INTEGERS = C_INTEGER | MULTI_LANGUAGE,
    SWAPPABLE = INTEGERS | LOGICAL | BYTE,
} family;

typedef enum { SIGNED, UNSIGNED, REAL } encoding;

/* An element holds one number. A complex one holds two, and a pair has an int behind its number. */
typedef struct {
    const char *name;
    MPI_Datatype type;
    family family;
    encoding encoding;
    int number_size;
    int extent;
    int alignment;
} element;

typedef enum { SUM, PROD, MAX, MIN, LAND, LOR, LXOR, BAND, BOR, BXOR, MAXLOC, MINLOC, REPLACE, NO_OP } operation;

const element *random_element(stream *s, family families);

/* Returns an operation that the element allows, of those up to and including the last. */
operation random_operation(stream *s, const element *e, operation last);

MPI_Op operation_handle(operation op);
const char *operation_name(operation op);

/* Where a pair has its int. */
static inline int index_offset(const element *e)
{
    return (int) larger(e->number_size, sizeof(int));
}

#endif
