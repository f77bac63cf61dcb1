/* The part of cursor.h that runs Open MPI's convertor, and works round its faults. */
#include "cursor.h"

#include "ompi/proc/proc.h"
#include "opal/datatype/opal_datatype_internal.h"

#include "xensock/alloc.h"

/* The convertor has two faults with complex numbers. It overruns a buffer of 16 bytes if a piece ends
 * within a longer element. And in Open MPI 5 it rounds a stride down to whole elements, if that suits their alignment. */
static bool is_mishandled(const ddt_elem_desc_t *entry)
{
    if ((entry->common.flags & OPAL_DATATYPE_FLAG_DATA) == 0) {
        return false;
    }
    const opal_datatype_t *element = opal_datatype_basicDatatypes[entry->common.type];
    const bool has_odd_stride = element->align < element->size && entry->extent % (ptrdiff_t) element->size != 0;
    return element->size > 16 || (OMPI_MAJOR_VERSION >= 5 && has_odd_stride);
}

bool xs_is_mishandled(const opal_datatype_t *type)
{
    for (size_t i = 0; i < type->opt_desc.used; i++) {
        if (is_mishandled(&type->opt_desc.desc[i].elem)) {
            return true;
        }
    }
    return false;
}

/* Returns a copy of the type that has bytes in place of such elements. */
static opal_datatype_t *substitute_for(const opal_datatype_t *type)
{
    const size_t bytes = (type->opt_desc.used + 1) * sizeof(dt_elem_desc_t);
    opal_datatype_t *copy = xs_check_alloc(malloc(sizeof *copy + bytes));
    *copy = *type;
    copy->opt_desc.desc = (dt_elem_desc_t *) (copy + 1);
    memcpy(copy->opt_desc.desc, type->opt_desc.desc, bytes);
    for (size_t i = 0; i < copy->opt_desc.used; i++) {
        ddt_elem_desc_t *entry = &copy->opt_desc.desc[i].elem;
        if (is_mishandled(entry)) {
            entry->blocklen *= opal_datatype_basicDatatypes[entry->common.type]->size;
            entry->common.type = OPAL_DATATYPE_UINT1;
        }
    }
    return copy;
}

void xs_cursor_open_converting(xs_cursor *cursor, const xs_buffer *buffer, xs_direction direction)
{
    opal_convertor_t *convertor = &cursor->convertor;
    cursor->substitute = xs_is_mishandled(buffer->type) ? substitute_for(buffer->type) : NULL;
    const opal_datatype_t *type = cursor->substitute != NULL ? cursor->substitute : buffer->type;
    const opal_convertor_t *local = ompi_mpi_local_convertor;
    OBJ_CONSTRUCT(convertor, opal_convertor_t);
    if (direction == XS_READING) {
        opal_convertor_copy_and_prepare_for_send(local, type, buffer->count, buffer->base, 0, convertor);
    } else {
        opal_convertor_copy_and_prepare_for_recv(local, type, buffer->count, buffer->base, 0, convertor);
    }
}

size_t xs_cursor_read(xs_cursor *cursor, void *to, size_t size)
{
    if (!cursor->converts) {
        memcpy(to, xs_cursor_take(cursor, size), size);
        return size;
    }
    struct iovec piece = {to, size};
    uint32_t pieces = 1;
    opal_convertor_pack(&cursor->convertor, &piece, &pieces, &size);
    return size;
}

void xs_cursor_write(xs_cursor *cursor, const void *from, size_t size)
{
    if (!cursor->converts) {
        memmove(xs_cursor_take(cursor, size), from, size);
        return;
    }
    struct iovec piece = {(void *) from, size};
    uint32_t pieces = 1;
    opal_convertor_unpack(&cursor->convertor, &piece, &pieces, &size);
}

void xs_gather_converting(void *to, const xs_buffer *from, size_t size)
{
    xs_cursor cursor;
    xs_cursor_open(&cursor, from, XS_READING);
    xs_cursor_read(&cursor, to, size);
    xs_cursor_close(&cursor);
}

void xs_scatter_converting(const xs_buffer *to, const void *from, size_t size)
{
    xs_cursor cursor;
    xs_cursor_open(&cursor, to, XS_WRITING);
    xs_cursor_write(&cursor, from, size);
    xs_cursor_close(&cursor);
}
