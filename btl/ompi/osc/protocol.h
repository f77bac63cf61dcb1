/* The messages of a window. docs/contributing/protocol.md describes their sequences. Both ends
 * have the same processor type and series of Open MPI, so nothing is converted. */
#ifndef XENSOCK_OSC_PROTOCOL_H
#define XENSOCK_OSC_PROTOCOL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Ranks whose versions differ do not share a window. */
enum { XS_PROTOCOL_VERSION = 2 };

/* Up to this many bytes of data travel inside the command that they belong to. More follow it in pieces. */
enum { XS_MAX_INLINE = 1024 };

static inline bool xs_goes_in_pieces(size_t length, size_t limit)
{
    return length > XS_MAX_INLINE || length > limit;
}

/* No message of libxensock's is longer. */
enum { XS_MAX_PIECE = 16 << 20 };

/* The longest value of XS_COMPARE_SWAP. */
enum { XS_MAX_COMPARED = 32 };

/* A message is an envelope and then commands, each of which starts at a multiple of 8 bytes. */
typedef struct {
    uint32_t window; /* the receiver's number for it */
    uint32_t rank;   /* the sender's */
} xs_envelope;

typedef enum {
    /* From origin to target. The first four start with an xs_range. */
    XS_UPDATE,       /* a put or an accumulate; if it comes in pieces, XS_CONFIRM follows the last */
    XS_FETCH,        /* an accumulate whose old values come back */
    XS_GET,          /* its data comes back */
    XS_COMPARE_SWAP, /* has the new value and then the expected one; the old value comes back */
    XS_DATA,         /* a piece of the last XS_UPDATE or XS_FETCH */
    XS_BLANK,        /* the same for MPI_NO_OP, with a uint64_t length in place of data */
    XS_LAYOUT,       /* an xs_layout_header and a short description, for the operations that follow */
    XS_LAYOUT_DATA,  /* a piece of a long description */
    XS_LOCK_SHARED,  /* XS_GRANT comes back, perhaps after XS_QUEUED; the rest of the message waits for that */
    XS_LOCK_EXCLUSIVE,
    XS_INSIST,   /* a shared lock is not to wait for exclusive ones that are only queued */
    XS_UNLOCK,   /* also of a lock that was taken or released directly; XS_CONFIRM comes back */
    XS_RELEASE,  /* an XS_UNLOCK that is not answered */
    XS_FLUSH,    /* XS_CONFIRM comes back */
    XS_COMPLETE, /* ends the access epoch that XS_POST allowed */

    /* From target to origin. The first three answer requests in their order. */
    XS_RESULT,  /* fetched data, or a piece of it */
    XS_REFUSED, /* a uint64_t length in place of such data, as it lies outside the window */
    XS_CONFIRM, /* all earlier requests have been carried out */
    XS_MISSED,  /* an XS_UPDATE since the last answer lay outside the window */
    XS_QUEUED,
    XS_GRANT,
    XS_POST,

    XS_PADDING, /* in either direction; it means nothing */
    XS_REVOKE   /* from target to origin: leave the target's area, and use messages */
} xs_kind;

typedef enum {
    XS_HAS_LAYOUT = 1, /* the range is not contiguous, but laid out as the last XS_LAYOUT says */
    XS_IN_PIECES = 2,  /* the data is not in this command, but in those that follow */
    /* An XS_RELEASE wakes no helper, so the first rank in a lock's queue keeps urging the target. With XS_QUEUED,
     * this flag says that another rank is first. With XS_GRANT, it says that ranks are waiting who were told
     * that, so the lock must end with XS_UNLOCK, whose sender urges the target until it answers. */
    XS_IS_CONTENDED = 4,
    XS_IS_CONFIRMED = 8 /* XS_CONFIRM follows this XS_UPDATE, as it does one in pieces */
} xs_flag;

typedef struct {
    uint8_t kind;    /* xs_kind */
    uint8_t op;      /* of XS_UPDATE and XS_FETCH: its number in Fortran */
    uint8_t element; /* of those two: Open MPI's id of the predefined type */
    uint8_t flags;   /* xs_flag */
    uint32_t size;   /* of the payload that follows */
} xs_command;

typedef struct {
    int64_t offset;  /* in bytes from the window's base, which is 0 for a dynamic window */
    uint64_t length; /* of the data, without gaps */
} xs_range;

/* The fields of a committed datatype that Open MPI's convertor needs. */
typedef struct {
    uint64_t size;
    int64_t lb, ub, true_lb, true_ub;
    uint64_t entries; /* of the description, with the one that ends it */
    uint32_t loops, flags;
} xs_layout_header;

static inline size_t xs_padded(size_t size)
{
    return (size + 7) & ~(size_t) 7;
}

#endif
