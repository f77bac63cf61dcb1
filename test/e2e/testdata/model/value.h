/* The model's own arithmetic on single elements. */
#ifndef MODEL_VALUE_H
#define MODEL_VALUE_H

#include "element.h"

typedef struct {
    uint64_t integer; /* with its sign extended, if the element has one */
    long double real;
    long double imaginary;
    int index;
} value;

/* How much arithmetic a value must survive without overflow or rounding. */
typedef struct {
    int sums;
    int products;
} workload;

/* The most sums and products, taken together, for which every type has such values. */
enum { HEAVIEST_WORKLOAD = 5 };

value random_value(stream *s, const element *e, workload work);
value combine(const element *e, operation op, value current, value operand);

value load_value(const element *e, const uint8_t *from);

/* Leaves the gaps of a pair as they are. */
void store_value(const element *e, uint8_t *to, value v);

/* Marks the bytes inside a long double that carry nothing, and that anybody may change. */
void mark_padding(const element *e, bool *marks);

#endif
