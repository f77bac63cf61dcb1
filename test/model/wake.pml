/* A ring's two ends, which sleep when they can go no further: ringbuf's bell,
 * and link's await. A lost wake-up shows as an invalid end state. */
#define SLOTS 2
#define RECORDS 4

#define WRITER 0
#define READER 1

#define REQUEST 0 /* one for each end */
#define POSITION 2
#define HEADER 3 /* one for each slot */
#define PAYLOAD (HEADER + SLOTS)
#define WORDS (PAYLOAD + SLOTS)
#include "buffer.h"

bool woken[2];

inline await(me, ready)
{
    do
    :: ready -> break
    :: else ->
        asked++;
        store(me, REQUEST + me, asked);
#ifndef WITHOUT_REQUEST_FENCE
        fence(me);
#endif
        if
#ifndef WITHOUT_SECOND_LOOK
        :: ready -> break
#endif
        :: else
        fi;
        atomic { woken[me] -> woken[me] = false }
    od
}

inline wake(peer)
{
    request = word[REQUEST + peer];
    if
    :: request != seen -> seen = request; woken[peer] = true
    :: else
    fi
}

active proctype writer()
{
    byte n, asked, seen, request;
    for (n : 0 .. RECORDS - 1) {
        await(WRITER, n - word[POSITION] < SLOTS);
        store(WRITER, PAYLOAD + n % SLOTS, n + 1);
        store(WRITER, HEADER + n % SLOTS, n + 1);
#ifndef WITHOUT_HEADER_FENCE
        fence(WRITER);
#endif
        wake(READER)
    }
}

active proctype reader()
{
    byte n, asked, seen, request;
    for (n : 0 .. RECORDS - 1) {
        await(READER, word[HEADER + n % SLOTS] == n + 1);
        assert(word[PAYLOAD + n % SLOTS] == n + 1);
        store(READER, POSITION, n + 1);
#ifndef WITHOUT_POSITION_FENCE
        fence(READER);
#endif
        wake(WRITER)
    }
}
