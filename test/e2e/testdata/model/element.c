#include "element.h"

#define SCALAR(type, c_type, family, encoding) \
    {#type, type, family, encoding, sizeof(c_type), sizeof(c_type), _Alignof(c_type)}
#define COMPLEX_OF(type, c_type) {#type, type, COMPLEX, REAL, sizeof(c_type), 2 * sizeof(c_type), _Alignof(c_type)}
#define WITH_INDEX(c_type) struct { c_type number; int index; }
#define PAIR_OF(type, c_type, encoding) \
    {#type, type, PAIR, encoding, sizeof(c_type), sizeof(WITH_INDEX(c_type)), _Alignof(WITH_INDEX(c_type))}

static const element elements[] = {
    SCALAR(MPI_SIGNED_CHAR, signed char, C_INTEGER, SIGNED),
    SCALAR(MPI_SHORT, short, C_INTEGER, SIGNED),
    SCALAR(MPI_INT, int, C_INTEGER, SIGNED),
    SCALAR(MPI_LONG, long, C_INTEGER, SIGNED),
    SCALAR(MPI_LONG_LONG, long long, C_INTEGER, SIGNED),
    SCALAR(MPI_INT8_T, int8_t, C_INTEGER, SIGNED),
    SCALAR(MPI_INT16_T, int16_t, C_INTEGER, SIGNED),
    SCALAR(MPI_INT32_T, int32_t, C_INTEGER, SIGNED),
    SCALAR(MPI_INT64_T, int64_t, C_INTEGER, SIGNED),
    SCALAR(MPI_UNSIGNED_CHAR, unsigned char, C_INTEGER, UNSIGNED),
    SCALAR(MPI_UNSIGNED_SHORT, unsigned short, C_INTEGER, UNSIGNED),
    SCALAR(MPI_UNSIGNED, unsigned, C_INTEGER, UNSIGNED),
    SCALAR(MPI_UNSIGNED_LONG, unsigned long, C_INTEGER, UNSIGNED),
    SCALAR(MPI_UNSIGNED_LONG_LONG, unsigned long long, C_INTEGER, UNSIGNED),
    SCALAR(MPI_UINT8_T, uint8_t, C_INTEGER, UNSIGNED),
    SCALAR(MPI_UINT16_T, uint16_t, C_INTEGER, UNSIGNED),
    SCALAR(MPI_UINT32_T, uint32_t, C_INTEGER, UNSIGNED),
    SCALAR(MPI_UINT64_T, uint64_t, C_INTEGER, UNSIGNED),
    SCALAR(MPI_AINT, MPI_Aint, MULTI_LANGUAGE, SIGNED),
    SCALAR(MPI_OFFSET, MPI_Offset, MULTI_LANGUAGE, SIGNED),
    SCALAR(MPI_COUNT, MPI_Count, MULTI_LANGUAGE, SIGNED),
    SCALAR(MPI_FLOAT, float, FLOATING, REAL),
    SCALAR(MPI_DOUBLE, double, FLOATING, REAL),
    SCALAR(MPI_LONG_DOUBLE, long double, FLOATING, REAL),
    SCALAR(MPI_C_BOOL, bool, LOGICAL, UNSIGNED),
    SCALAR(MPI_BYTE, uint8_t, BYTE, UNSIGNED),
    SCALAR(MPI_CHAR, char, TEXT, UNSIGNED),
    SCALAR(MPI_WCHAR, wchar_t, TEXT, UNSIGNED),
    COMPLEX_OF(MPI_C_FLOAT_COMPLEX, float),
    COMPLEX_OF(MPI_C_DOUBLE_COMPLEX, double),
    COMPLEX_OF(MPI_C_LONG_DOUBLE_COMPLEX, long double),
    PAIR_OF(MPI_SHORT_INT, short, SIGNED),
    PAIR_OF(MPI_2INT, int, SIGNED),
    PAIR_OF(MPI_LONG_INT, long, SIGNED),
    PAIR_OF(MPI_FLOAT_INT, float, REAL),
    PAIR_OF(MPI_DOUBLE_INT, double, REAL),
    PAIR_OF(MPI_LONG_DOUBLE_INT, long double, REAL),
};

static const struct {
    const char *name;
    MPI_Op handle;
    family families;
} operations[] = {
    [SUM] = {"MPI_SUM", MPI_SUM, INTEGERS | FLOATING | COMPLEX},
    [PROD] = {"MPI_PROD", MPI_PROD, INTEGERS | FLOATING | COMPLEX},
    [MAX] = {"MPI_MAX", MPI_MAX, INTEGERS | FLOATING},
    [MIN] = {"MPI_MIN", MPI_MIN, INTEGERS | FLOATING},
    [LAND] = {"MPI_LAND", MPI_LAND, C_INTEGER | LOGICAL},
    [LOR] = {"MPI_LOR", MPI_LOR, C_INTEGER | LOGICAL},
    [LXOR] = {"MPI_LXOR", MPI_LXOR, C_INTEGER | LOGICAL},
    [BAND] = {"MPI_BAND", MPI_BAND, INTEGERS | BYTE},
    [BOR] = {"MPI_BOR", MPI_BOR, INTEGERS | BYTE},
    [BXOR] = {"MPI_BXOR", MPI_BXOR, INTEGERS | BYTE},
    [MAXLOC] = {"MPI_MAXLOC", MPI_MAXLOC, PAIR},
    [MINLOC] = {"MPI_MINLOC", MPI_MINLOC, PAIR},
    [REPLACE] = {"MPI_REPLACE", MPI_REPLACE, ANY_FAMILY},
    [NO_OP] = {"MPI_NO_OP", MPI_NO_OP, ANY_FAMILY},
};

const element *random_element(stream *s, family families)
{
    for (;;) {
        const element *e = &elements[below(s, LENGTH(elements))];
        if (e->family & families) {
            return e;
        }
    }
}

operation random_operation(stream *s, const element *e, operation last)
{
    for (;;) {
        const operation op = between(s, SUM, last);
        if (e->family & operations[op].families) {
            return op;
        }
    }
}

MPI_Op operation_handle(operation op)
{
    return operations[op].handle;
}

const char *operation_name(operation op)
{
    return operations[op].name;
}
