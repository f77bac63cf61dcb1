/* Code generated from Go by "make generate". DO NOT EDIT. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "../../ringbuf/layout.h"

struct xs_gate {
    uint32_t open;
    uint32_t busy;
};
_Static_assert(offsetof(struct xs_gate, open) == 0, "as in Go");
_Static_assert(offsetof(struct xs_gate, busy) == 4, "as in Go");
_Static_assert(sizeof(struct xs_gate) == 8, "as in Go");

struct xs_port {
    struct xs_gate in;
    uint32_t mail;
    struct xs_reader reader;
    struct xs_gate out;
    uint32_t may_grow;
    struct xs_writer writer;
};
_Static_assert(offsetof(struct xs_port, in) == 0, "as in Go");
_Static_assert(offsetof(struct xs_port, mail) == 8, "as in Go");
_Static_assert(offsetof(struct xs_port, reader) == 16, "as in Go");
_Static_assert(offsetof(struct xs_port, out) == 96, "as in Go");
_Static_assert(offsetof(struct xs_port, may_grow) == 104, "as in Go");
_Static_assert(offsetof(struct xs_port, writer) == 112, "as in Go");
_Static_assert(sizeof(struct xs_port) == 200, "as in Go");

struct xs_signals {
    uint32_t arrivals;
    uint32_t sockets;
};
_Static_assert(offsetof(struct xs_signals, arrivals) == 0, "as in Go");
_Static_assert(offsetof(struct xs_signals, sockets) == 4, "as in Go");
_Static_assert(sizeof(struct xs_signals) == 8, "as in Go");
