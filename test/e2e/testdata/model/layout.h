/* Draws random ways to lay out a given sequence of elements in memory. */
#ifndef MODEL_LAYOUT_H
#define MODEL_LAYOUT_H

#include "shape.h"

enum { MOST_FIELDS = 4 };

/* A type signature is a number of records. Only a put or a get has records of several fields. */
typedef struct {
    const element *fields[MOST_FIELDS];
    int field_count;
    int grid; /* every displacement and extent is a multiple of this power of two */
} record;

/* A layout is a CONTIGUOUS shape that stands for the count and the datatype of a call. */
const shape *random_layout(stream *s, const record *r, int records);

/* The layout of one element of a predefined type. */
const shape *single_layout(const element *e);

#endif
