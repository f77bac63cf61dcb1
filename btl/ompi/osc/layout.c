#include "layout.h"

#include "opal/datatype/opal_datatype_internal.h"

#include "xensock/must.h"

static size_t entries_of(const opal_datatype_t *type)
{
    return (size_t) type->opt_desc.used + 1;
}

xs_layout_header xs_layout_header_of(const opal_datatype_t *type)
{
    return (xs_layout_header){
        .size = type->size,
        .lb = type->lb,
        .ub = type->ub,
        .true_lb = type->true_lb,
        .true_ub = type->true_ub,
        .entries = entries_of(type),
        .loops = type->loops,
        .flags = type->flags,
    };
}

xs_buffer xs_description_of(const opal_datatype_t *type)
{
    return xs_plain_buffer(type->opt_desc.desc, entries_of(type) * sizeof(dt_elem_desc_t));
}

xs_layout *xs_layout_begin(const xs_layout_header *header)
{
    if (header->size == 0 || header->true_lb >= header->true_ub || header->entries < 2 || header->entries > UINT32_MAX) {
        return NULL;
    }
    const size_t bytes = header->entries * sizeof(dt_elem_desc_t);
    xs_layout *layout = xs_must(malloc(sizeof *layout + bytes));
    const dt_type_desc_t description = {.length = header->entries, .used = header->entries - 1, .desc = (dt_elem_desc_t *) (layout + 1)};
    layout->type = (opal_datatype_t){
        .flags = (uint16_t) header->flags,
        .size = header->size,
        .lb = header->lb,
        .ub = header->ub,
        .true_lb = header->true_lb,
        .true_ub = header->true_ub,
        .loops = header->loops,
        .desc = description,
        .opt_desc = description,
    };
    layout->missing = bytes;
    layout->users = 1;
    return layout;
}

bool xs_layout_add(xs_layout *layout, const char *piece, size_t size)
{
    if (size > layout->missing) {
        return false;
    }
    const xs_buffer description = xs_description_of(&layout->type);
    memcpy(description.base + description.size - layout->missing, piece, size);
    layout->missing -= size;
    return true;
}

void xs_layout_release(xs_layout *layout)
{
    if (layout != NULL && --layout->users == 0) {
        free(layout);
    }
}

bool xs_bounds_of(const xs_buffer *buffer, int64_t *low, int64_t *high)
{
    const opal_datatype_t *type = buffer->type;
    if (type == NULL) {
        *low = 0;
        *high = (int64_t) buffer->size;
        return *high > 0;
    }
    /* An extent may be negative. */
    int64_t extent, last;
    return !__builtin_sub_overflow(type->ub, type->lb, &extent) && !__builtin_mul_overflow(buffer->count - 1, extent, &last) &&
           !__builtin_add_overflow(type->true_lb, MIN(last, 0), low) && !__builtin_add_overflow(type->true_ub, MAX(last, 0), high);
}
