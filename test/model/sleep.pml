/* Two MPI ranks that exchange messages, and sleep while none has come: xensock/sleep.c. A rank
 * looks for its peer's request with no fence after its own store, so it may miss one. The timer
 * that ends every real sleep is left out, and a lost wake-up shows as an invalid end state. */
#define MESSAGES 2

#define REQUEST 0 /* one for each rank */
#define SENT 2    /* likewise: how many messages it has written */
#define WORDS 4
#include "buffer.h"

bool woken[2];
byte taken[2]; /* by each rank; a stale value of this can only cause a needless wake-up */

#define has_message (word[SENT + peer] > taken[me])

inline wake_if_wanted()
{
    request = word[REQUEST + peer];
    if
    :: request != seen -> seen = request; woken[peer] = woken[peer] || request != 0
    :: else
    fi;
    request = 0
}

inline send()
{
    sent++;
    store(me, SENT + me, sent);
    wake_if_wanted()
}

inline receive()
{
    do
    :: has_message -> break
    :: else ->
        asked++;
        store(me, REQUEST + me, asked);
#ifndef WITHOUT_FENCE
        fence(me);
#endif
#ifndef WITHOUT_MISSED_REQUESTS
        if
        :: sent > taken[peer] -> wake_if_wanted()
        :: else
        fi;
#endif
        if
#ifndef WITHOUT_SECOND_LOOK
        :: has_message
#endif
        :: else -> atomic { woken[me] -> woken[me] = false }
        fi;
        store(me, REQUEST + me, 0)
    od;
    taken[me]++
}

active [2] proctype rank()
{
    byte me = _pid % 2;
    byte peer = 1 - me;
    byte sent, asked, seen, request;
    if
    :: me == 0 -> send()
    :: else
    fi;
    do
    :: taken[me] < MESSAGES -> receive(); send()
    :: else -> break
    od;
    /* A rank that leaves MPI relies on time, and not on a fence, for its last store. */
    fence(me);
    wake_if_wanted()
}
