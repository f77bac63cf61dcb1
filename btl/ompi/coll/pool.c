/* A list of spare blocks for each power of two. */
#include "pool.h"

#include "coll.h"

enum { MIN_ORDER = 7, MAX_ORDER = 22, MAX_SPARE_BYTES = 8 << 20 };

typedef struct block {
    struct block *next;
    int order; /* it has room for two to this power, unless that is above MAX_ORDER */
    _Alignas(max_align_t) char bytes[];
} block;

/* The lock guards these. */
static opal_mutex_t lock = OPAL_MUTEX_STATIC_INIT;
static block *spare[MAX_ORDER + 1];
static size_t spare_bytes;

static int order_for(size_t size)
{
    return size <= 1 << MIN_ORDER ? MIN_ORDER : 64 - __builtin_clzll(size - 1);
}

static block *take_spare(int order)
{
    OPAL_THREAD_LOCK(&lock);
    block *taken = spare[order];
    if (taken != NULL) {
        spare[order] = taken->next;
        spare_bytes -= (size_t) 1 << order;
    }
    OPAL_THREAD_UNLOCK(&lock);
    return taken;
}

void *xs_pool_get(size_t size)
{
    const int order = order_for(size);
    block *taken = order <= MAX_ORDER ? take_spare(order) : NULL;
    if (taken == NULL && size <= PTRDIFF_MAX) {
        taken = malloc(sizeof *taken + (order <= MAX_ORDER ? (size_t) 1 << order : size));
    }
    if (taken == NULL) {
        return NULL;
    }
    taken->order = order;
    return taken->bytes;
}

void xs_pool_put(void *memory)
{
    if (memory == NULL) {
        return;
    }
    block *given = (block *) ((char *) memory - offsetof(block, bytes));
    OPAL_THREAD_LOCK(&lock);
    const bool is_kept = given->order <= MAX_ORDER && spare_bytes + ((size_t) 1 << given->order) <= MAX_SPARE_BYTES;
    if (is_kept) {
        given->next = spare[given->order];
        spare[given->order] = given;
        spare_bytes += (size_t) 1 << given->order;
    }
    OPAL_THREAD_UNLOCK(&lock);
    if (!is_kept) {
        free(given);
    }
}

void xs_pool_trim(void)
{
    for (int order = MIN_ORDER; order <= MAX_ORDER; order++) {
        while (spare[order] != NULL) {
            free(take_spare(order));
        }
    }
}
