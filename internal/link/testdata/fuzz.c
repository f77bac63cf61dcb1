/* What lease.h makes of a peer's bytes. An input is the room to read into, the size
 * of the pieces that arrive, the credit, and the bytes. The answer is the messages,
 * a word of ones, the credit, and the bytes that are left for Go. */
#include "internal/testkit/fuzzkit/testdata/serve.h"
#include "internal/link/fastpath/lease.h"

static void deliver(void *out, uint8_t tag, const void *payload, size_t size)
{
    put_word(out, size << 8 | tag);
    for (size_t i = 0; i < size; i++) {
        putc(((const uint8_t *) payload)[i], out);
    }
}

static void answer(const uint8_t *input, size_t size, FILE *out)
{
    uint64_t room = take_word(&input, &size), piece = take_word(&input, &size), credit = take_word(&input, &size);
    int ends[2], unread = 0;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) != 0) {
        abort();
    }
    struct xs_lease s = {.in = XS_LEASE_LENT, .socket = ends[0], .credit = credit, .input = malloc(room), .room = room};
    for (xs_fast_result result = XS_FAST_OK; result == XS_FAST_OK && (size > 0 || unread);) {
        ssize_t n = unread ? 0 : write(ends[1], input, piece < size ? piece : size);
        input += n;
        size -= n;
        result = xs_lease_receive(&s, &(xs_lease_callbacks){.deliver = deliver}, out, &(int){0});
        unread = recv(ends[0], &(char){0}, 1, MSG_PEEK) > 0;
    }
    put_word(out, UINT64_MAX);
    put_word(out, s.credit);
    fwrite(s.input, 1, s.filled, out);
    for (ssize_t n; (n = read(ends[0], s.input, room)) > 0;) {
        fwrite(s.input, 1, n, out);
    }
    fwrite(input, 1, size, out);
    free(s.input);
    close(ends[0]);
    close(ends[1]);
}
