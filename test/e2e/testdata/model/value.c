#include "value.h"

#include <float.h>

/* The x87 format fills ten bytes of a long double. */
enum { LONG_DOUBLE_BYTES = LDBL_MANT_DIG == 64 ? 10 : sizeof(long double) };

/* Cuts a number down to its lowest bits, of which the top one may be a sign. */
static uint64_t narrow(uint64_t number, int bits, encoding how)
{
    const int unused = 64 - bits;
    if (how == SIGNED) {
        return (uint64_t) ((int64_t) (number << unused) >> unused);
    }
    return number << unused >> unused;
}

/* Returns how many bits a magnitude may have, if the result of the work must fit the precision. */
static int affordable_bits(int precision, workload work)
{
    return (precision - work.sums) / (work.products + 1);
}

static uint64_t random_integer(stream *s, const element *e, workload work)
{
    const int width = 8 * e->number_size;
    const uint64_t bits = random_bits(s);
    if (e->family == LOGICAL) {
        return bits & 1;
    }
    /* Logical operations need zeros, and comparisons need ties. */
    if (one_in(s, 4)) {
        return bits & 1;
    }
    if (e->encoding == UNSIGNED || work.sums + work.products == 0) {
        return narrow(bits, width, e->encoding);
    }
    return narrow(bits, 1 + affordable_bits(width - 2, work), SIGNED);
}

/* Returns a multiple of a half. It is never zero, since MPI_MAX may choose either sign of that. */
static long double random_real(stream *s, const element *e, workload work)
{
    int precision = 62;
    if (e->number_size == sizeof(float)) {
        precision = FLT_MANT_DIG;
    } else if (e->number_size == sizeof(double)) {
        precision = DBL_MANT_DIG;
    }
    /* A complex product contains a sum. */
    work.sums += work.products;
    const int bits = one_in(s, 4) ? 1 : affordable_bits(precision, work);
    const int64_t halves = (int64_t) narrow(random_bits(s), 1 + bits, SIGNED);
    return halves == 0 ? 0.5L : halves / 2.0L;
}

value random_value(stream *s, const element *e, workload work)
{
    value v = {0};
    if (e->encoding == REAL) {
        v.real = random_real(s, e, work);
    } else {
        v.integer = random_integer(s, e, work);
    }
    if (e->family == COMPLEX) {
        v.imaginary = random_real(s, e, work);
    }
    if (e->family == PAIR) {
        v.index = (int32_t) random_bits(s);
    }
    return v;
}

static bool is_less(const element *e, value a, value b)
{
    if (e->encoding == REAL) {
        return a.real < b.real;
    }
    if (e->encoding == SIGNED) {
        return (int64_t) a.integer < (int64_t) b.integer;
    }
    return a.integer < b.integer;
}

/* Of two pairs with the same number, the one with the lower index wins. */
static value extreme(const element *e, bool greatest, value a, value b)
{
    if (is_less(e, a, b)) {
        return greatest ? b : a;
    }
    if (is_less(e, b, a)) {
        return greatest ? a : b;
    }
    return a.index < b.index ? a : b;
}

/* Sums and products work on all fields at once. Those that an element lacks are zero. */
value combine(const element *e, operation op, value current, value operand)
{
    const value a = current;
    const value b = operand;
    switch (op) {
    case SUM:
        return (value) {.integer = a.integer + b.integer, .real = a.real + b.real, .imaginary = a.imaginary + b.imaginary};
    case PROD:
        return (value) {.integer = a.integer * b.integer,
                        .real = a.real * b.real - a.imaginary * b.imaginary,
                        .imaginary = a.real * b.imaginary + a.imaginary * b.real};
    case MAX:
    case MAXLOC:
        return extreme(e, true, a, b);
    case MIN:
    case MINLOC:
        return extreme(e, false, a, b);
    case LAND:
        return (value) {.integer = a.integer != 0 && b.integer != 0};
    case LOR:
        return (value) {.integer = a.integer != 0 || b.integer != 0};
    case LXOR:
        return (value) {.integer = (a.integer != 0) != (b.integer != 0)};
    case BAND:
        return (value) {.integer = a.integer & b.integer};
    case BOR:
        return (value) {.integer = a.integer | b.integer};
    case BXOR:
        return (value) {.integer = a.integer ^ b.integer};
    case REPLACE:
        return operand;
    case NO_OP:
        break;
    }
    return current;
}

static long double load_real(const uint8_t *from, int size)
{
    if (size == sizeof(float)) {
        return *(const float *) from;
    }
    if (size == sizeof(double)) {
        return *(const double *) from;
    }
    return *(const long double *) from;
}

static void store_real(uint8_t *to, int size, long double real)
{
    if (size == sizeof(float)) {
        *(float *) to = (float) real;
    } else if (size == sizeof(double)) {
        *(double *) to = (double) real;
    } else {
        *(long double *) to = real;
    }
}

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "an integer is copied as the first bytes of a uint64_t");

value load_value(const element *e, const uint8_t *from)
{
    value v = {0};
    if (e->encoding == REAL) {
        v.real = load_real(from, e->number_size);
    } else {
        memcpy(&v.integer, from, e->number_size);
        v.integer = narrow(v.integer, 8 * e->number_size, e->encoding);
    }
    if (e->family == COMPLEX) {
        v.imaginary = load_real(from + e->number_size, e->number_size);
    }
    if (e->family == PAIR) {
        memcpy(&v.index, from + index_offset(e), sizeof v.index);
    }
    return v;
}

void store_value(const element *e, uint8_t *to, value v)
{
    if (e->encoding == REAL) {
        store_real(to, e->number_size, v.real);
    } else {
        memcpy(to, &v.integer, e->number_size);
    }
    if (e->family == COMPLEX) {
        store_real(to + e->number_size, e->number_size, v.imaginary);
    }
    if (e->family == PAIR) {
        memcpy(to + index_offset(e), &v.index, sizeof v.index);
    }
}

void mark_padding(const element *e, bool *marks)
{
    for (int i = LONG_DOUBLE_BYTES; i < e->number_size; i++) {
        marks[i] = true;
        if (e->family == COMPLEX) {
            marks[e->number_size + i] = true;
        }
    }
}
