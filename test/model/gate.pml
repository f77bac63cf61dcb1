/* A link takes a ring away from a user who has no fence: link's gate. */
#define USER 0
#define LINK 1

#define CLOSED 0
#define BUSY 1
#define WORDS 2
#include "buffer.h"

bool mapped = true;

active proctype user()
{
    do
    :: word[CLOSED] -> break
    :: else ->
        store(USER, BUSY, 1);
        if
#ifndef WITHOUT_SECOND_LOOK
        :: word[CLOSED]
#endif
        :: else -> assert(mapped)
        fi;
        store(USER, BUSY, 0)
    od
}

active proctype link()
{
    store(LINK, CLOSED, 1);
    fence(LINK);
#ifndef WITHOUT_MEMBARRIER
    fence(USER);
#endif
    !word[BUSY];
    mapped = false
}
