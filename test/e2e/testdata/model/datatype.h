/* Turns the model's shapes into MPI's datatypes. */
#ifndef MODEL_DATATYPE_H
#define MODEL_DATATYPE_H

#include "shape.h"

/* The count and the datatype that a call takes for one of its buffers. */
typedef struct {
    int count;
    MPI_Datatype type;
    bool derived;
} typed_count;

/* Takes a CONTIGUOUS shape, whose copies become the count. */
typed_count commit_layout(const shape *layout);
void free_layout(typed_count *committed);

#endif
