/* Reading and writing a typed buffer as a sequence of bytes. Open MPI's convertor does
 * the work wherever there are gaps. It uses no shared state, so the helper may call this. */
#ifndef XENSOCK_CURSOR_H
#define XENSOCK_CURSOR_H

#include "series.h"

#include <sys/param.h>

#include "ompi/datatype/ompi_datatype.h"

/* A buffer is plain if its bytes are contiguous, and in the host's memory. */
typedef struct {
    char *base;
    size_t size;                 /* without gaps */
    const opal_datatype_t *type; /* NULL if it is plain */
    size_t count;
} xs_buffer;

static inline xs_buffer xs_plain_buffer(const void *bytes, size_t size)
{
    return (xs_buffer){.base = (char *) bytes, .size = size};
}

static inline xs_buffer xs_typed_buffer(const void *base, size_t count, const opal_datatype_t *type)
{
    const size_t size = count * type->size;
    if (opal_datatype_is_contiguous_memory_layout(type, count > 1 ? 2 : 1)) {
        return xs_plain_buffer((const char *) base + type->true_lb, size);
    }
    return (xs_buffer){(char *) base, size, type, count};
}

/* Whether Open MPI's convertor, and so its PML, may get the type wrong. A cursor does not. */
bool xs_is_mishandled(const opal_datatype_t *type);

/* An open cursor must not be moved, and its buffer's type must outlive it. */
typedef struct {
    char *next;    /* the next byte of a plain buffer */
    bool converts; /* the buffer is not plain, and the next two are in use */
    opal_convertor_t convertor;
    opal_datatype_t *substitute; /* for the buffer's type, or NULL */
} xs_cursor;

typedef enum { XS_READING, XS_WRITING } xs_direction;

void xs_cursor_open_converting(xs_cursor *cursor, const xs_buffer *buffer, xs_direction direction);

static inline void xs_cursor_open(xs_cursor *cursor, const xs_buffer *buffer, xs_direction direction)
{
    cursor->next = buffer->base;
    cursor->converts = buffer->type != NULL;
    if (cursor->converts) {
        xs_cursor_open_converting(cursor, buffer, direction);
    }
}

static inline void xs_cursor_close(xs_cursor *cursor)
{
    if (cursor->converts) {
        OBJ_DESTRUCT(&cursor->convertor);
        free(cursor->substitute);
        cursor->converts = false;
    }
}

/* Returns the next bytes of a plain buffer, where they lie. */
static inline char *xs_cursor_take(xs_cursor *cursor, size_t size)
{
    char *bytes = cursor->next;
    cursor->next += size;
    return bytes;
}

/* Returns the bytes read. They are fewer than asked for only if that would split a predefined type. */
size_t xs_cursor_read(xs_cursor *cursor, void *to, size_t size);
void xs_cursor_write(xs_cursor *cursor, const void *from, size_t size);

/* A call of memmove costs more than one word takes to copy, so the compiler is shown those sizes. */
static inline void xs_move(void *to, const void *from, size_t size)
{
    if (size == sizeof(uint64_t)) {
        memmove(to, from, sizeof(uint64_t));
    } else if (size == sizeof(uint32_t)) {
        memmove(to, from, sizeof(uint32_t));
    } else {
        memmove(to, from, size);
    }
}

void xs_gather_converting(void *to, const xs_buffer *from, size_t size);
void xs_scatter_converting(const xs_buffer *to, const void *from, size_t size);

/* These two pack and unpack the first bytes of a buffer. */
static inline void xs_gather(void *to, const xs_buffer *from, size_t size)
{
    if (from->type == NULL) {
        xs_move(to, from->base, size);
    } else {
        xs_gather_converting(to, from, size);
    }
}

static inline void xs_scatter(const xs_buffer *to, const void *from, size_t size)
{
    if (to->type == NULL) {
        xs_move(to->base, from, size);
    } else {
        xs_scatter_converting(to, from, size);
    }
}

#endif
