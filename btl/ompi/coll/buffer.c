/* Copies between two buffers of one rank. */
#include "buffer.h"

enum { PIECE_SIZE = 8192 };

static void copy_in_pieces(const xs_buffer *to, const xs_buffer *from, size_t size)
{
    char piece[PIECE_SIZE];
    xs_cursor reader, writer;
    xs_cursor_open(&reader, from, XS_READING);
    xs_cursor_open(&writer, to, XS_WRITING);
    while (size > 0) {
        const size_t read = xs_cursor_read(&reader, piece, MIN(size, sizeof piece));
        xs_cursor_write(&writer, piece, read);
        size -= read;
    }
    xs_cursor_close(&reader);
    xs_cursor_close(&writer);
}

int xs_copy_buffer(xs_buffer to, xs_buffer from)
{
    if (from.size > to.size) {
        return MPI_ERR_TRUNCATE;
    }
    if (from.size == 0) {
        return OMPI_SUCCESS;
    }
    if (to.type == NULL) {
        xs_gather(to.base, &from, from.size);
    } else if (from.type == NULL) {
        xs_scatter(&to, from.base, from.size);
    } else {
        copy_in_pieces(&to, &from, from.size);
    }
    return OMPI_SUCCESS;
}
