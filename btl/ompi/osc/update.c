/* Applies operands to a window's memory, and reads back the values from before. */
#include "update.h"

void xs_update_open(xs_update *update, const xs_buffer *memory, xs_reduction reduction, bool fetches)
{
    update->reduction = reduction;
    update->reads = fetches || reduction.op != MPI_REPLACE;
    update->writes = reduction.op != MPI_NO_OP;
    if (update->reads) {
        xs_cursor_open(&update->reader, memory, XS_READING);
    }
    if (update->writes) {
        xs_cursor_open(&update->writer, memory, XS_WRITING);
    }
}

void xs_update_close(xs_update *update)
{
    if (update->reads) {
        xs_cursor_close(&update->reader);
    }
    if (update->writes) {
        xs_cursor_close(&update->writer);
    }
}

static void combine(xs_update *update, const char *operands, size_t size, char *old)
{
    _Alignas(max_align_t) char gathered[XS_MAX_REDUCED];
    const bool has_gaps = update->reader.converts;
    char *values = has_gaps ? gathered : xs_cursor_take(&update->reader, size);
    if (has_gaps) {
        xs_cursor_read(&update->reader, gathered, size);
    }
    if (old != NULL) {
        memcpy(old, values, size);
    }
    xs_reduce(update->reduction, values, operands, size);
    if (has_gaps) {
        xs_cursor_write(&update->writer, gathered, size);
    }
}

static void combine_in_steps(xs_update *update, const char *operands, size_t size, char *old)
{
    const size_t element_size = update->reduction.element->super.size;
    const size_t step = size <= XS_MAX_REDUCED ? size : xs_whole_elements(XS_MAX_REDUCED, element_size);
    for (size_t done = 0; done < size; done += step) {
        combine(update, operands + done, MIN(step, size - done), old != NULL ? old + done : NULL);
    }
}

void xs_update_apply(xs_update *update, const char *operands, size_t size, char *old)
{
    if (update->writes && update->reduction.op != MPI_REPLACE) {
        combine_in_steps(update, operands, size, old);
        return;
    }
    if (update->reads) {
        xs_cursor_read(&update->reader, old, size);
    }
    if (update->writes) {
        xs_cursor_write(&update->writer, operands, size);
    }
}

void xs_compare_and_swap(char *memory, const char *value, const char *expected, size_t size, char *old)
{
    memcpy(old, memory, size);
    if (memcmp(old, expected, size) == 0) {
        memcpy(memory, value, size);
    }
}
