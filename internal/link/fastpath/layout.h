/* Code generated from Go by "make generate". DO NOT EDIT. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "../../../ringbuf/layout.h"
#define XS_LEASE_LENT UINT64_C(0x1)
#define XS_LEASE_BUSY UINT64_C(0x2)
#define XS_FRAME_HEADER UINT64_C(0x8)
#define XS_MAX_FRAME_BODY UINT64_C(0x40000)
#define XS_FRAME_DATA UINT64_C(0x1)
#define XS_FRAME_CREDIT UINT64_C(0x2)
#define XS_FRAME_ACK UINT64_C(0xb)
#define XS_WINDOW UINT64_C(0x400000)
#define XS_REPAY_AT UINT64_C(0x100000)
#define XS_ACK_WITH_DATA_AT UINT64_C(0x1000)
#define XS_STAND_BY_NS UINT64_C(0x1312d00)

struct xs_gate {
    uint32_t open;
    uint32_t busy;
};
_Static_assert(offsetof(struct xs_gate, open) == 0, "as in Go");
_Static_assert(offsetof(struct xs_gate, busy) == 4, "as in Go");
_Static_assert(sizeof(struct xs_gate) == 8, "as in Go");

struct xs_lease {
    uint32_t in;
    uint32_t out;
    uint32_t socket;
    uint64_t credit;
    uint64_t sent;
    uint64_t received;
    uint64_t read;
    uint64_t acknowledged;
    void * log;
    uint64_t log_size;
    uint64_t logged;
    uint64_t origin;
    uint64_t told;
    void * input;
    uint64_t filled;
    uint64_t room;
    uint64_t consumed;
};
_Static_assert(offsetof(struct xs_lease, in) == 0, "as in Go");
_Static_assert(offsetof(struct xs_lease, out) == 4, "as in Go");
_Static_assert(offsetof(struct xs_lease, socket) == 8, "as in Go");
_Static_assert(offsetof(struct xs_lease, credit) == 16, "as in Go");
_Static_assert(offsetof(struct xs_lease, sent) == 24, "as in Go");
_Static_assert(offsetof(struct xs_lease, received) == 32, "as in Go");
_Static_assert(offsetof(struct xs_lease, read) == 40, "as in Go");
_Static_assert(offsetof(struct xs_lease, acknowledged) == 48, "as in Go");
_Static_assert(offsetof(struct xs_lease, log) == 56, "as in Go");
_Static_assert(offsetof(struct xs_lease, log_size) == 64, "as in Go");
_Static_assert(offsetof(struct xs_lease, logged) == 72, "as in Go");
_Static_assert(offsetof(struct xs_lease, origin) == 80, "as in Go");
_Static_assert(offsetof(struct xs_lease, told) == 88, "as in Go");
_Static_assert(offsetof(struct xs_lease, input) == 96, "as in Go");
_Static_assert(offsetof(struct xs_lease, filled) == 104, "as in Go");
_Static_assert(offsetof(struct xs_lease, room) == 112, "as in Go");
_Static_assert(offsetof(struct xs_lease, consumed) == 120, "as in Go");
_Static_assert(sizeof(struct xs_lease) == 128, "as in Go");

struct xs_fast_path {
    struct xs_gate in;
    uint32_t inbox_pending;
    uint32_t switching;
    struct xs_reader reader;
    struct xs_gate out;
    uint32_t may_grow;
    struct xs_writer writer;
    struct xs_lease lease;
    uint32_t wake_requested;
};
_Static_assert(offsetof(struct xs_fast_path, in) == 0, "as in Go");
_Static_assert(offsetof(struct xs_fast_path, inbox_pending) == 8, "as in Go");
_Static_assert(offsetof(struct xs_fast_path, switching) == 12, "as in Go");
_Static_assert(offsetof(struct xs_fast_path, reader) == 16, "as in Go");
_Static_assert(offsetof(struct xs_fast_path, out) == 176, "as in Go");
_Static_assert(offsetof(struct xs_fast_path, may_grow) == 184, "as in Go");
_Static_assert(offsetof(struct xs_fast_path, writer) == 192, "as in Go");
_Static_assert(offsetof(struct xs_fast_path, lease) == 352, "as in Go");
_Static_assert(offsetof(struct xs_fast_path, wake_requested) == 480, "as in Go");
_Static_assert(sizeof(struct xs_fast_path) == 488, "as in Go");

struct xs_doorbell {
    struct xs_gate gate;
    void * word;
};
_Static_assert(offsetof(struct xs_doorbell, gate) == 0, "as in Go");
_Static_assert(offsetof(struct xs_doorbell, word) == 8, "as in Go");
_Static_assert(sizeof(struct xs_doorbell) == 16, "as in Go");

struct xs_signals {
    uint32_t arrivals;
    uint32_t sockets;
    uint32_t armed;
    uint32_t asleep;
    struct xs_doorbell doorbell;
};
_Static_assert(offsetof(struct xs_signals, arrivals) == 0, "as in Go");
_Static_assert(offsetof(struct xs_signals, sockets) == 4, "as in Go");
_Static_assert(offsetof(struct xs_signals, armed) == 8, "as in Go");
_Static_assert(offsetof(struct xs_signals, asleep) == 12, "as in Go");
_Static_assert(offsetof(struct xs_signals, doorbell) == 16, "as in Go");
_Static_assert(sizeof(struct xs_signals) == 32, "as in Go");

struct xs_sockets {
    uint32_t epoll;
    uint32_t polled;
};
_Static_assert(offsetof(struct xs_sockets, epoll) == 0, "as in Go");
_Static_assert(offsetof(struct xs_sockets, polled) == 4, "as in Go");
_Static_assert(sizeof(struct xs_sockets) == 8, "as in Go");
