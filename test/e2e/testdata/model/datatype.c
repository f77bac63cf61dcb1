#include "datatype.h"

static MPI_Datatype build(const shape *sh);

static void discard(const shape *sh, MPI_Datatype *type)
{
    if (sh->constructor != BASIC) {
        MPI_Type_free(type);
    }
}

static MPI_Datatype build_struct(const shape *sh)
{
    const int count = sh->block_count;
    int *lengths = allocate(count, sizeof(int));
    MPI_Aint *displacements = allocate(count, sizeof(MPI_Aint));
    MPI_Datatype *members = allocate(count, sizeof(MPI_Datatype));
    for (int i = 0; i < count; i++) {
        lengths[i] = sh->blocks[i].copies;
        displacements[i] = sh->blocks[i].displacement;
        members[i] = build(sh->blocks[i].shape);
    }
    MPI_Datatype type;
    MPI_Type_create_struct(count, lengths, displacements, members, &type);
    for (int i = 0; i < count; i++) {
        discard(sh->blocks[i].shape, &members[i]);
    }
    return type;
}

static MPI_Datatype build_indexed(const shape *sh, MPI_Datatype inner)
{
    const int count = sh->block_count;
    int *lengths = allocate(count, sizeof(int));
    int *in_extents = allocate(count, sizeof(int));
    MPI_Aint *in_bytes = allocate(count, sizeof(MPI_Aint));
    for (int i = 0; i < count; i++) {
        const block *b = &sh->blocks[i];
        lengths[i] = b->copies;
        in_extents[i] = (int) (b->displacement / b->shape->extent);
        in_bytes[i] = b->displacement;
    }
    MPI_Datatype type;
    if (sh->constructor == INDEXED) {
        MPI_Type_indexed(count, lengths, in_extents, inner, &type);
    } else if (sh->constructor == HINDEXED) {
        MPI_Type_create_hindexed(count, lengths, in_bytes, inner, &type);
    } else {
        MPI_Type_create_indexed_block(count, lengths[0], in_extents, inner, &type);
    }
    return type;
}

static MPI_Datatype build_vector(const shape *sh, MPI_Datatype inner)
{
    const block *first = &sh->blocks[0];
    const ptrdiff_t stride = sh->block_count > 1 ? sh->blocks[1].displacement : first->shape->extent;
    MPI_Datatype type;
    if (sh->constructor == VECTOR) {
        MPI_Type_vector(sh->block_count, first->copies, (int) (stride / first->shape->extent), inner, &type);
    } else {
        MPI_Type_create_hvector(sh->block_count, first->copies, stride, inner, &type);
    }
    return type;
}

static MPI_Datatype build_subarray(const subarray *slowest_first, MPI_Datatype inner)
{
    subarray given = *slowest_first;
    int order = MPI_ORDER_C;
    if (slowest_first->fortran_order) {
        order = MPI_ORDER_FORTRAN;
        for (int i = 0; i < DIMENSIONS; i++) {
            const int mirrored = DIMENSIONS - 1 - i;
            given.sizes[i] = slowest_first->sizes[mirrored];
            given.subsizes[i] = slowest_first->subsizes[mirrored];
            given.starts[i] = slowest_first->starts[mirrored];
        }
    }
    MPI_Datatype type;
    MPI_Type_create_subarray(DIMENSIONS, given.sizes, given.subsizes, given.starts, order, inner, &type);
    return type;
}

static MPI_Datatype build(const shape *sh)
{
    if (sh->constructor == BASIC) {
        return sh->element->type;
    }
    if (sh->constructor == STRUCT) {
        return build_struct(sh);
    }
    const block *first = &sh->blocks[0];
    MPI_Datatype inner = build(first->shape);
    MPI_Datatype type;
    switch (sh->constructor) {
    case CONTIGUOUS:
        MPI_Type_contiguous(first->copies, inner, &type);
        break;
    case VECTOR:
    case HVECTOR:
        type = build_vector(sh, inner);
        break;
    case SUBARRAY:
        type = build_subarray(&sh->subarray, inner);
        break;
    case RESIZED:
        MPI_Type_create_resized(inner, sh->lower_bound, sh->extent, &type);
        break;
    case DUP:
        MPI_Type_dup(inner, &type);
        break;
    default:
        type = build_indexed(sh, inner);
    }
    discard(first->shape, &inner);
    return type;
}

typed_count commit_layout(const shape *layout)
{
    const block *whole = &layout->blocks[0];
    typed_count committed = {whole->copies, build(whole->shape), whole->shape->constructor != BASIC};
    if (committed.derived) {
        MPI_Type_commit(&committed.type);
    }
    return committed;
}

void free_layout(typed_count *committed)
{
    if (committed->derived) {
        MPI_Type_free(&committed->type);
    }
}
