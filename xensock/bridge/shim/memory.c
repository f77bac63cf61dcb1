/* Go calls malloc and free once for each thread. The C library would answer by reserving
 * 64 MiB of addresses for each, so the linker leads those calls here. */
#include <stddef.h>
#include <sys/mman.h>

typedef struct {
    size_t mapped;
    max_align_t bytes[];
} block;

void *__wrap_malloc(size_t size)
{
    size_t mapped = sizeof(block) + size;
    block *b = mmap(NULL, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (b == MAP_FAILED) {
        return NULL;
    }
    b->mapped = mapped;
    return b->bytes;
}

void __wrap_free(void *bytes)
{
    if (bytes != NULL) {
        block *b = (block *) ((char *) bytes - offsetof(block, bytes));
        munmap(b, b->mapped);
    }
}
