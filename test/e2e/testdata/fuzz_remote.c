/* What the BTL makes of a put or a get, without Open MPI. Its address is
 * trusted, so that is made an offset from a window of exactly the length that it
 * names. The answer is whether it was served, and the length of the reply. */
#include <stdbool.h>

#include "internal/testkit/fuzzkit/testdata/serve.h"
#include "xensock/xensock.h"

#define BTL_XENSOCK_H
enum { XS_TAG_RDMA };
typedef struct {
    struct {
        unsigned vpid;
    } name;
} xs_endpoint;
typedef struct unused mca_btl_base_module_t, mca_btl_base_registration_handle_t;
typedef void *mca_btl_base_rdma_completion_fn_t;
static void xs_fail(xs_endpoint *endpoint) {}

#include "btl/ompi/btl/rdma_target.c"

enum { MOST = 4096, NO_REPLY = MOST + 1 };

static uint64_t replied;

void xs_rdma_send_header(xs_endpoint *endpoint, const xs_rdma_header *header)
{
    replied = 0;
}

void xs_rdma_stream(xs_endpoint *endpoint, const xs_rdma_header *header, void *from)
{
    for (replied = 0; replied < header->length && replied < MOST; replied++) {
        (void) ((const volatile char *) from)[replied];
    }
}

bool xs_rdma_handle_answer(xs_endpoint *endpoint, const xs_rdma_header *header, const void *body, size_t size)
{
    return false; /* nothing was asked */
}

void xs_rdma_abandon(xs_endpoint *endpoint) {}

static void answer(const uint8_t *input, size_t size, FILE *out)
{
    char *message = memcpy(malloc(size), input, size), *window = NULL;
    if (size >= sizeof(xs_rdma_header)) {
        xs_rdma_header *header = (xs_rdma_header *) message;
        window = calloc(1, header->address % 8 + (header->length < MOST ? header->length : MOST));
        header->address = (uintptr_t) window + header->address % 8;
    }
    replied = NO_REPLY;
    put_word(out, serve(NULL, message, size));
    put_word(out, replied);
    free(window);
    free(message);
}
