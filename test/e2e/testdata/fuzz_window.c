/* What a window's target makes of a message. Open MPI's types and operators are the real ones, and
 * the link is left out. The answer is whether the message was accepted, and how many bytes came back. */
#include "btl/ompi/osc/window.h"

#include "internal/testkit/fuzzkit/testdata/serve.h"

#include "btl/ompi/common/cursor.c"
#include "btl/ompi/osc/layout.c"
#include "btl/ompi/osc/lock_queue.c"
#include "btl/ompi/osc/memory.c"
#include "btl/ompi/osc/receive.c"
#include "btl/ompi/osc/reduction.c"
#include "btl/ompi/osc/update.c"

/* The description of a datatype is trusted, so none is let in. */
#define xs_layout_begin(header) NULL
#include "btl/ompi/osc/target.c"

enum { WINDOW_SIZE = 2048 };

const xs_service *xs_btl = &(xs_service){.limits = {.get_limit = SIZE_MAX}};
struct xs_osc_lock xs_osc;

static xs_window the_window;
static uint64_t returned;

/* The sanitizer knows the exact size of each payload. */
char *xs_outbox_add(xs_outbox *outbox, xs_command command)
{
    static char *payload;
    free(payload);
    returned += command.kind == XS_RESULT ? command.size : 0;
    payload = malloc(command.size);
    return payload;
}

void xs_outbox_add_stream(xs_outbox *outbox, const xs_stream *stream)
{
    xs_gather(xs_outbox_add(outbox, (xs_command){.kind = stream->kind, .size = stream->data.size}), &stream->data, stream->data.size);
    stream->done(stream->context, true);
}

void xs_outbox_push(xs_outbox *outbox) {}
void xs_handle_grant(xs_member *member, bool is_contended) { abort(); }
void xs_check_all_areas(void) { abort(); }
void xs_shared_begin_update_for(const xs_member *member) { abort(); }
void xs_fail_members_of(const xs_peer *peer) { abort(); }
xs_member *xs_member_create(xs_window *window, int rank, xs_peer *peer) { abort(); }
xs_window *xs_window_numbered(uint32_t number) { return &the_window; }

bool xs_handle_answer(xs_member *member, xs_command command, const char *payload)
{
    return false; /* nothing was asked */
}

/* This needs no daemon, and no network. */
static void start_mpi(void)
{
    setenv("OMPI_MCA_ess_singleton_isolated", "1", 1);
    setenv("OMPI_MCA_pml", "ob1", 1);
    setenv("OMPI_MCA_btl", "self", 1);
    setenv("OMPI_MCA_osc", "sm", 1);
    MPI_Init(NULL, NULL);
}

static void answer(const uint8_t *input, size_t size, FILE *out)
{
    if (the_window.comm == NULL) {
        start_mpi();
    }
    xs_peer peer = {0};
    xs_member member = {.window = &the_window, .peer = &peer}, *members[] = {&member};
    the_window = (xs_window){.comm = MPI_COMM_SELF, .size = 1, .members = members, .memory = {calloc(1, WINDOW_SIZE), WINDOW_SIZE}};
    returned = 0;
    put_word(out, handle_message(&peer, (const char *) input, size));
    put_word(out, returned);
    xs_target_close(&member.target);
    free(the_window.memory.base);
}
