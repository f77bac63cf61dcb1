/* The BTL's side of two gets, against a peer whose answers fit no operation.
 * Open MPI's lists are the real ones, and the link is left out. */
#include "btl/ompi/btl/rdma_origin.c"

#include "opal/runtime/opal.h"

#define EXPECT(holds) ((holds) ? (void) 0 : (printf("line %d: not so: %s\n", __LINE__, #holds), exit(1)))

static uint64_t last_id;

void xs_rdma_stream(xs_endpoint *endpoint, const xs_rdma_header *header, void *from) { abort(); }

void xs_rdma_send_header(xs_endpoint *endpoint, const xs_rdma_header *header)
{
    last_id = header->id;
}

static uint64_t start_get(xs_endpoint *peer, char *into)
{
    rdma_call caller = {.endpoint = peer, .local = into};
    EXPECT(start_operation(&caller, (xs_rdma_header){.kind = XS_GET, .length = 4}) == OPAL_SUCCESS);
    return last_id;
}

static bool answer(xs_endpoint *peer, uint64_t id, const char *body)
{
    xs_rdma_header header = {.kind = XS_ANSWER, .id = id, .length = strlen(body)};
    return xs_rdma_handle_answer(peer, &header, body, header.length);
}

int main(int argc, char **argv)
{
    static xs_endpoint peer, other;
    char got[3][5] = {0};
    EXPECT(opal_init_util(&argc, &argv) == OPAL_SUCCESS);
    xs_rdma_open();
    OBJ_CONSTRUCT(&peer.rdma_pending, opal_list_t);
    OBJ_CONSTRUCT(&other.rdma_pending, opal_list_t);
    uint64_t first = start_get(&peer, got[0]), second = start_get(&peer, got[1]), others = start_get(&other, got[2]);

    EXPECT(!answer(&peer, 8, "wild"));
    EXPECT(!answer(&peer, others, "mine"));
    EXPECT(!answer(&peer, first, "too long"));
    EXPECT(answer(&peer, second, "2nd."));
    EXPECT(!answer(&peer, second, ""));
    EXPECT(answer(&peer, first, "1st."));
    printf("[%s][%s][%s]\n", got[0], got[1], got[2]);
    return 0;
}
