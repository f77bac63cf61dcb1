/* The model's description of a datatype, from which it works out where each element lies. */
#ifndef MODEL_SHAPE_H
#define MODEL_SHAPE_H

#include "element.h"

typedef enum {
    BASIC, CONTIGUOUS, VECTOR, HVECTOR, INDEXED, HINDEXED, INDEXED_BLOCK, STRUCT, SUBARRAY, RESIZED, DUP
} constructor;

typedef struct shape shape;

/* Copies of a shape, each one extent behind the last. */
typedef struct {
    ptrdiff_t displacement; /* in bytes */
    int copies;
    const shape *shape;
} block;

enum { DIMENSIONS = 3 };

/* The arguments of MPI_Type_create_subarray, with the slowest dimension first. */
typedef struct {
    int sizes[DIMENSIONS];
    int subsizes[DIMENSIONS];
    int starts[DIMENSIONS];
    bool fortran_order;
} subarray;

/* Whatever its constructor, a derived shape is a list of blocks. No two elements overlap. */
struct shape {
    constructor constructor;
    const element *element; /* of a BASIC shape */
    subarray subarray;      /* of a SUBARRAY shape */
    block *blocks;
    int block_count;

    int elements;
    ptrdiff_t lower_bound, extent; /* as MPI defines them */
    ptrdiff_t low, high;           /* the data lies from low up to, but not including, high */
};

/* One element of a flattened shape. */
typedef struct {
    ptrdiff_t offset;
    const element *element;
} slot;

const shape *basic_shape(const element *e);

/* Returns a shape whose blocks the caller fills in, before it calls measure(). */
shape *new_shape(constructor how, int block_count);
shape *measure(shape *sh);

const shape *contiguous_shape(const shape *inner, int copies);
const shape *resized_shape(const shape *inner, ptrdiff_t lower_bound, ptrdiff_t extent);

/* Returns the elements in the order of the type map. */
const slot *flatten(const shape *sh);

void print_shape(const shape *sh);

#endif
