/* The operations of reductions: MPI's own, and two of the program's. */
#ifndef COLLECTIVES_OPERATOR_H
#define COLLECTIVES_OPERATOR_H

#include "buffer.h"

/* The program's two take any layout of unsigned integers. Only composition depends on the order of its operands. */
typedef enum { PREDEFINED, USER_SUM, USER_COMPOSITION } operator_kind;

typedef struct {
    operator_kind kind;
    operation predefined;
} operator;

void create_user_operators(void);
void free_user_operators(void);

const char *operator_name(operator op);

/* Returns the handle for this thread's next reduction, whose buffers are laid out as that one is. */
MPI_Op operator_for(operator op, const buffer *b);

/* Returns a value that gives the same result however a reduction over so many ranks is bracketed. */
value random_operand(stream *s, operator op, const element *e, int size);

/* The left operand comes from the lower ranks. */
value apply(operator op, const element *e, value left, value right);

#endif
