/* The fast path for the commonest calls on memory that this process can address. Each returns false,
 * having done nothing, if anything is unusual or wrong. The slow path then deals with the call.
 *
 * In a correct program, no thread ends an epoch while another uses it. So they need the component's lock only
 * to keep a neighbour's area mapped, and must be called between xs_fast_begin and xs_fast_end. */
#ifndef XENSOCK_OSC_FAST_PATH_H
#define XENSOCK_OSC_FAST_PATH_H

#include "shared.h"

static inline xs_lock_token xs_fast_begin(const xs_window *window)
{
    return window->sharing.peers != NULL ? xs_enter(xs_btl->gate, &xs_osc.mutex) : XS_HOLDS_GATE_AGAIN;
}

static inline void xs_fast_end(xs_lock_token token)
{
    xs_leave(xs_btl->gate, &xs_osc.mutex, token);
}

/* Returns the member if it is direct, and this rank is in an epoch that lets it use its memory now. */
static inline xs_member *xs_accessible_member(const xs_window *window, int rank)
{
    xs_member *member = __atomic_load_n(&window->members[rank], __ATOMIC_ACQUIRE);
    if (member == NULL || !__atomic_load_n(&member->is_direct, __ATOMIC_RELAXED) || member->is_lost) {
        return NULL;
    }
    const bool is_in_epoch = member->origin.in_epoch || window->access == XS_FENCED;
    return is_in_epoch && !__atomic_load_n(&member->origin.awaits_post, __ATOMIC_ACQUIRE) ? member : NULL;
}

/* A range of a window, and a buffer of the program's with the same count and type. */
typedef struct {
    xs_window *window;
    int rank;
    ptrdiff_t displacement;
    int count;
    ompi_datatype_t *type;
} xs_array;

/* Returns NULL unless the elements are contiguous, and within the member's memory. A dynamic window has a size of 0. */
static inline char *xs_address_of(xs_array array)
{
    enum { PLAIN = OPAL_DATATYPE_FLAG_PREDEFINED | OPAL_DATATYPE_FLAG_NO_GAPS };
    const xs_member *member = xs_accessible_member(array.window, array.rank);
    if (member == NULL || (array.type->super.flags & PLAIN) != PLAIN || array.count <= 0) {
        return NULL;
    }
    const xs_rank_info *info = &array.window->ranks[array.rank];
    uint64_t offset;
    const bool overflows = __builtin_mul_overflow(array.displacement, info->disp_unit, &offset);
    if (overflows || offset > info->size) {
        return NULL;
    }
    return (size_t) array.count * array.type->super.size <= info->size - offset ? member->base + offset : NULL;
}

static inline bool xs_fast_put(xs_array array, const void *source)
{
    char *memory = xs_address_of(array);
    if (memory == NULL || xs_is_on_device(source)) {
        return false;
    }
    xs_move(memory, source, (size_t) array.count * array.type->super.size);
    return true;
}

static inline bool xs_fast_get(xs_array array, void *result)
{
    const char *memory = xs_address_of(array);
    if (memory == NULL || xs_is_on_device(result)) {
        return false;
    }
    xs_move(result, memory, (size_t) array.count * array.type->super.size);
    return true;
}

static inline bool xs_is_word(const ompi_datatype_t *type)
{
    const int kind = ompi_op_ddt_map[type->id];
    return kind == OMPI_OP_BASE_TYPE_INT64_T || kind == OMPI_OP_BASE_TYPE_UINT64_T || kind == OMPI_OP_BASE_TYPE_INT32_T ||
           kind == OMPI_OP_BASE_TYPE_UINT32_T;
}

/* Adds to one integer of 4 or 8 bytes, in less time than a call of Open MPI's operator takes. The result may be NULL. */
static inline bool xs_fast_add(xs_member *member, char *memory, size_t size, const void *source, void *result)
{
    _Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "a short integer must be the start of a long one");
    uint64_t operand = 0, old = 0;
    xs_move(&operand, source, size);
    if (!xs_shared_try_update(xs_claim_to(member))) {
        return false;
    }
    xs_move(&old, memory, size);
    const uint64_t sum = old + operand;
    xs_move(memory, &sum, size);
    xs_shared_end_update(member->shared);
    if (result != NULL) {
        xs_move(result, &old, size);
    }
    return true;
}

/* The result may be NULL. */
static inline bool xs_fast_accumulate(xs_array array, ompi_op_t *op, const void *source, void *result)
{
    char *memory = xs_address_of(array);
    if (memory == NULL || source == result || xs_is_on_device(source) || xs_is_on_device(result)) {
        return false;
    }
    xs_member *member = array.window->members[array.rank];
    if (member->shared == NULL) {
        return false;
    }
    const size_t size = (size_t) array.count * array.type->super.size;
    if (op == MPI_SUM && array.count == 1 && xs_is_word(array.type)) {
        return size == 8 ? xs_fast_add(member, memory, 8, source, result) : xs_fast_add(member, memory, 4, source, result);
    }
    const bool combines = op != MPI_REPLACE && op != MPI_NO_OP;
    const xs_reduction reduction = {op, xs_with_right_sign(array.type)};
    if (combines && !(xs_is_operator_defined(reduction) && xs_is_array(memory, reduction) &&
                      xs_is_array(source, reduction))) {
        return false;
    }
    if (!xs_shared_try_update(xs_claim_to(member))) {
        return false;
    }
    if (result != NULL) {
        xs_move(result, memory, size);
    }
    if (combines) {
        xs_reduce_arrays(reduction, memory, source, array.count);
    } else if (op == MPI_REPLACE) {
        xs_move(memory, source, size);
    }
    xs_shared_end_update(member->shared);
    return true;
}

static inline bool xs_fast_compare_and_swap(xs_array array, const void *source, const void *expected, void *result)
{
    char *memory = xs_address_of(array);
    const size_t size = array.type->super.size;
    if (memory == NULL || size > sizeof(uint64_t) || xs_is_on_device(source) || xs_is_on_device(expected) ||
        xs_is_on_device(result)) {
        return false;
    }
    xs_member *member = array.window->members[array.rank];
    if (member->shared == NULL || !xs_shared_try_update(xs_claim_to(member))) {
        return false;
    }
    uint64_t old = 0, wanted = 0;
    xs_move(&old, memory, size);
    xs_move(&wanted, expected, size);
    if (old == wanted) {
        xs_move(memory, source, size);
    }
    xs_shared_end_update(member->shared);
    xs_move(result, &old, size);
    return true;
}

/* These two change the window's state, so they are for a program with one thread. */
static inline bool xs_fast_lock(xs_window *window, int rank, xs_lock_type type)
{
    xs_member *member = opal_using_threads() ? NULL : window->members[rank];
    if (member == NULL || member->shared == NULL || member->is_lost || !xs_is_between_epochs(window)) {
        return false;
    }
    if (!xs_shared_lock_at_once(xs_claim_to(member), type)) {
        return false;
    }
    member->origin.lock = type;
    member->origin.in_epoch = true;
    window->access = XS_LOCKED;
    window->locks = 1;
    return true;
}

static inline bool xs_fast_unlock(xs_window *window, int rank)
{
    xs_member *member = opal_using_threads() ? NULL : window->members[rank];
    if (member == NULL || member->shared == NULL || member->origin.lock == XS_UNLOCKED ||
        window->access != XS_LOCKED || window->locks != 1) {
        return false;
    }
    xs_shared_unlock(xs_claim_to(member), member->origin.lock);
    /* The slow path then unlocks again, which changes nothing, and tells the target. */
    if (xs_has_queue(member->shared)) {
        return false;
    }
    member->origin.lock = XS_UNLOCKED;
    member->origin.in_epoch = false;
    window->access = XS_NO_EPOCH;
    window->locks = 0;
    return true;
}

#endif
