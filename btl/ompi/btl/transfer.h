/* Long messages that arrive while their sender computes.
 *
 * ob1 sends a long message's first part, and the rest when the receiver has acknowledged that. It can do so only
 * inside MPI. So the BTL makes the later fragments of a contiguous message itself, as a transfer that the helper
 * can begin and continue. A receiver that waits for them in vain urges that helper. The fragments are ob1's own in
 * form, so matching, truncation and the receiver's datatype remain ob1's business. */
#ifndef XENSOCK_TRANSFER_H
#define XENSOCK_TRANSFER_H

#include "btl_xensock.h"
#include "ob1.h"

/* The sender's side */

/* Takes note of a fragment that is about to be sent, and may begin a message. */
void xs_transfer_announce(xs_endpoint *endpoint, const xs_frag *frag);
/* If the convertor stands at the start of a transfer, this gives that to the fragment, and lengthens its body to match. */
void xs_transfer_claim(xs_frag *frag, const opal_convertor_t *convertor);
/* Sends a fragment that has a transfer. It returns, and calls the done of the fragment's request, as xs_send does. */
xs_status xs_transfer_send(xs_frag *frag);
/* The client's preview. It begins a transfer whose acknowledgement ob1 cannot take yet. */
void xs_transfer_preview(xs_peer *peer, uint8_t tag, const void *payload, size_t size);
void xs_transfers_close(void);

/* The receiver's side */

/* Has libxensock expect the bytes for which an acknowledgement is about to ask. */
void xs_transfer_expect(xs_endpoint *endpoint, const xs_frag *ack);

#endif
