/* Copies a mapping twice: first while the program runs, which takes the page faults, and again while it is paused,
 * which finds what has changed. The copy then takes the mapping's place in one system call. */
#include "relocate.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "relocate_pause.h"

typedef struct {
    char *mapping, *copy;
    size_t size; /* of each of those */
    size_t kept_offset, kept_size, page_size;
    bool is_copied; /* the copy was exact during the pause */
    int error;      /* of mremap */
} relocation;

/* Reading a page of the copy does not make it resident, so pages of zeros take no memory. */
static void update_copy(const relocation *move)
{
    const size_t end = move->kept_offset + move->kept_size;
    for (size_t at = move->kept_offset; at < end; at += move->page_size) {
        if (memcmp(move->copy + at, move->mapping + at, move->page_size) != 0) {
            memmove(move->copy + at, move->mapping + at, move->page_size);
        }
    }
}

/* Has the dynamic linker find the functions of update_copy, which it must not do during the pause. */
static void bind_functions(const relocation *move)
{
    const volatile size_t nothing = 0;
    const volatile int order = memcmp(move->copy, move->mapping, nothing);
    memmove(move->copy, move->mapping, (size_t) order);
}

static void replace_mapping(void *argument)
{
    relocation *move = argument;
    update_copy(move);
    move->is_copied = true;
    const long address = syscall(SYS_mremap, move->copy, move->size, move->size, MREMAP_MAYMOVE | MREMAP_FIXED, move->mapping);
    move->error = address == -1 ? errno : 0;
}

/* The kernel takes this advice only for private, anonymous memory. */
static bool is_private(const relocation *move)
{
    if (madvise(move->mapping, move->page_size, MADV_WIPEONFORK) != 0) {
        return false;
    }
    madvise(move->mapping, move->page_size, MADV_KEEPONFORK);
    return true;
}

static bool replace_while_paused(relocation *move, xs_reason *why)
{
    if (!xs_run_paused(replace_mapping, move, why)) {
        /* The pause may have been cut short just after mremap. */
        return move->is_copied && is_private(move);
    }
    if (move->error != 0) {
        return xs_set_reason(why, "the mremap system call fails: %s (raise the sysctl vm.max_map_count)", strerror(move->error));
    }
    return true;
}

bool xs_can_relocate(xs_reason *why)
{
    return xs_can_pause(why);
}

bool xs_relocate(void *mapping, size_t mapping_size, const void *kept, size_t kept_size, xs_reason *why)
{
    if (!xs_can_pause(why)) {
        return false;
    }
    relocation move = {
        .mapping = mapping,
        .copy = mmap(NULL, mapping_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
        .size = mapping_size,
        .kept_offset = (size_t) ((const char *) kept - (const char *) mapping),
        .kept_size = kept_size,
        .page_size = (size_t) getpagesize(),
    };
    if (move.copy == MAP_FAILED) {
        return xs_set_reason(why, "it needs %zu KiB of private memory: %s (free some, or raise \"ulimit -v\" and \"ulimit -d\")",
                             mapping_size >> 10, strerror(errno));
    }
    bind_functions(&move);
    update_copy(&move);
    const bool is_replaced = replace_while_paused(&move, why);
    if (!is_replaced) {
        munmap(move.copy, move.size);
    }
    return is_replaced;
}
