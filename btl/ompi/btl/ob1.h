/* What the BTL knows of ob1's messages. Open MPI does not install ob1's headers, but these are the same in 4.1 and 5. */
#ifndef XENSOCK_OB1_H
#define XENSOCK_OB1_H

#include "btl/ompi/common/series.h"

enum {
    XS_OB1_EAGER = MCA_BTL_TAG_PML + 1,
    XS_OB1_RENDEZVOUS = MCA_BTL_TAG_PML + 2,
    XS_OB1_GET_RENDEZVOUS = MCA_BTL_TAG_PML + 3,
    XS_OB1_ACK = MCA_BTL_TAG_PML + 4,
    XS_OB1_LATER_PART = MCA_BTL_TAG_PML + 6,
    XS_OB1_EXTENDED = MCA_BTL_TAG_PML + 10 /* one of the first three on a session's communicator, or no send at all */
};

enum {
    XS_OB1_RENDEZVOUS_HEADER_SIZE = 32,
    XS_OB1_NO_RDMA = 16 /* the flag of an acknowledgement that asks for all the rest in fragments */
};

/* The receiver has matched a rendezvous. The requests are addresses, each in its own process. */
typedef struct {
    uint8_t tag, flags, padding[6];
    uint64_t send_request;
    uint64_t receive_request; /* 0 if the communicator is revoked */
    uint64_t offset, size;    /* of what is to be sent; a size of 0 means all the rest */
} xs_ob1_ack;

/* Starts each fragment after the first. */
typedef struct {
    uint8_t tag, flags, padding[6];
    uint64_t offset;
    uint64_t send_request, receive_request;
} xs_ob1_part_header;

#endif
