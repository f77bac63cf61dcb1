/* Describes a datatype at the origin, and puts it together again at the target. */
#include "layout.h"

#include "opal/datatype/opal_datatype_internal.h"

#include "xensock/alloc.h"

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
    xs_layout *layout = xs_check_alloc(malloc(sizeof *layout + bytes));
    const dt_type_desc_t description = {
        .length = header->entries, .used = header->entries - 1, .desc = (dt_elem_desc_t *) (layout + 1)};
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
    layout->remaining = bytes;
    layout->references = 1;
    return layout;
}

bool xs_layout_add(xs_layout *layout, const char *piece, size_t size)
{
    if (size > layout->remaining) {
        return false;
    }
    const xs_buffer description = xs_description_of(&layout->type);
    memcpy(description.base + description.size - layout->remaining, piece, size);
    layout->remaining -= size;
    return true;
}

void xs_layout_release(xs_layout *layout)
{
    if (layout == NULL) {
        return;
    }
    layout->references--;
    if (layout->references == 0) {
        free(layout);
    }
}
