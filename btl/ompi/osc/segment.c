/* The memory of MPI_Win_allocate. Ranks that are all in one guest share it, and need no messages to reach
 * each other's. It is then a memfd of the first rank's, so that nothing is left behind when they are killed. */
#include "shared.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

/* How the other ranks find the first one's file. */
typedef struct {
    int64_t pid, descriptor; /* the descriptor is -1 if there is no file */
    uint64_t device, inode;
} file_name;

static file_name create_file(size_t size)
{
    struct stat status = {0};
    struct rlimit limit;
    /* Beyond that limit, ftruncate would end the process. */
    const bool is_allowed = getrlimit(RLIMIT_FSIZE, &limit) == 0 && size <= limit.rlim_cur;
    int descriptor = is_allowed ? memfd_create("xensock-window", MFD_CLOEXEC) : -1;
    if (descriptor >= 0 && (ftruncate(descriptor, (off_t) size) != 0 || fstat(descriptor, &status) != 0)) {
        close(descriptor);
        descriptor = -1;
    }
    return (file_name){getpid(), descriptor, status.st_dev, status.st_ino};
}

/* In another namespace the pid may be another process's, so the file is checked before it is opened. */
static int open_file(const file_name *name)
{
    char path[64];
    struct stat status;
    snprintf(path, sizeof path, "/proc/%" PRId64 "/fd/%" PRId64, name->pid, name->descriptor);
    if (stat(path, &status) != 0 || status.st_dev != name->device || status.st_ino != name->inode) {
        return -1;
    }
    return open(path, O_RDWR | O_CLOEXEC);
}

static bool map(xs_segment *segment, size_t size, int flags, int descriptor)
{
    void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, descriptor, 0);
    if (start == MAP_FAILED) {
        return false;
    }
    segment->start = start;
    segment->size = size;
    return true;
}

/* Sets each rank's offset, and returns the segment's size, or 0 if that overflows. Each rank has pages of its own. */
static size_t lay_out(const xs_window *window, size_t *offsets)
{
    size_t size = 0;
    for (int rank = 0; rank < window->size; rank++) {
        const xs_rank_info *info = &window->ranks[rank];
        const size_t head = xs_memory_offset(info);
        offsets[rank] = size + head;
        const bool overflows = __builtin_add_overflow(size, roundup(head + info->size, getpagesize()), &size);
        if (overflows) {
            return 0;
        }
    }
    return size;
}

/* Returns whether all ranks have mapped the file. A rank that is not willing takes part, and makes that fail. */
static bool share(xs_window *window, bool is_willing)
{
    ompi_communicator_t *comm = window->comm;
    xs_segment *segment = &window->segment;
    segment->offsets = xs_check_alloc(calloc((size_t) window->size, sizeof *segment->offsets));
    const size_t size = lay_out(window, segment->offsets);
    file_name name = window->rank == 0 ? create_file(size) : (file_name){.descriptor = -1};
    comm->c_coll->coll_bcast(&name, sizeof name, MPI_BYTE, 0, comm, comm->c_coll->coll_bcast_module);
    const int descriptor = window->rank == 0 ? (int) name.descriptor : open_file(&name);
    int is_mapped = is_willing && descriptor >= 0 && map(segment, size, MAP_SHARED, descriptor);
    const int error = xs_allreduce(comm, &is_mapped, MPI_LAND);
    const bool is_shared = error == MPI_SUCCESS && is_mapped;
    if (descriptor >= 0) {
        close(descriptor);
    }
    if (!is_shared) {
        xs_segment_close(segment);
    }
    return is_shared;
}

bool xs_segment_open(xs_window *window)
{
    xs_segment *segment = &window->segment;
    const size_t size = window->memory.size;
    const size_t alignment = window->ranks[window->rank].alignment;
    const bool may_share = window->size > 1 && window->size <= XS_MAX_SHARING_RANKS && xs_is_in_one_guest(window);
    const size_t slack = alignment > (size_t) getpagesize() ? alignment : 0;
    /* Private memory is mapped first, as the kernel refuses a size that it could never supply, but not for a memfd. */
    const bool has_memory = size == 0 || map(segment, size + slack, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    xs_segment private = *segment;
    *segment = (xs_segment){0};
    if (may_share && share(window, has_memory && slack == 0)) {
        xs_segment_close(&private);
        window->memory.base = size > 0 ? segment->start + segment->offsets[window->rank] : NULL;
        return true;
    }
    *segment = private;
    window->memory.base = (char *) roundup((uintptr_t) segment->start, alignment);
    return has_memory;
}

void xs_segment_close(xs_segment *segment)
{
    if (segment->start != NULL) {
        munmap(segment->start, segment->size);
    }
    free(segment->offsets);
    *segment = (xs_segment){0};
}

void xs_segment_locate(const xs_segment *segment, xs_member *member)
{
    member->is_direct = true;
    member->base = segment->start + segment->offsets[member->rank];
    member->shared = xs_state_before(member->base);
}
