/* Letters go through a slot of a mailbox, until the link starts: at a full slot, from either end, or
 * for a drain of the owner. A stray write may empty the slot's state at any step. */
#define MESSAGES 3
#define ROOM 2

byte letter[ROOM], length;
bool sealed, damaged;
chan link = [MESSAGES + 1] of { byte }; /* the proposal's count, and then the other messages */

bool started;   /* the sender's end of the link has left Dormant */
bool proposed;
byte posted;
byte received;  /* by the owner's program */
byte taken;
bool hasBox = true;

inline collect()
{
    do
    :: hasBox && taken < length -> assert(letter[taken] == received); received++; taken++
    :: else -> break
    od
}

active proctype sender()
{
    byte next;
    do
    :: next == MESSAGES -> break
    :: else ->
        atomic {
            if
#ifdef WITHOUT_DORMANCY
            :: posted == next && posted < ROOM && !sealed && length == posted ->
#else
            :: !started && posted < ROOM && !sealed && length == posted ->
#endif
                letter[posted] = next; posted++; length = posted
            :: else -> started = true; proposed; link!next
            fi;
            next++
        }
    od
}

active proctype switcher()
{
end:
    started;
    atomic { link!posted; proposed = true }
}

active proctype stray()
{
    if
    :: atomic { length = 0; damaged = true }
    :: started = true /* the owner calls */
    :: skip
    fi
}

active proctype owner()
{
    byte count, message;
    do
    :: received == MESSAGES -> goto done
    :: atomic { hasBox && taken < length -> collect() }
    :: hasBox ->
#ifndef WITHOUT_SEAL
        sealed = true;
#endif
        atomic { collect() };
        hasBox = false;
        started = true
    :: link?count -> break
    od;
#ifndef WITHOUT_LAST_COLLECTION
    atomic { collect() };
#endif
#ifndef WITHOUT_COUNT
    if
    :: received != count -> assert(damaged); goto done /* the link fails */
    :: else
    fi;
#endif
    do
    :: received == MESSAGES -> break
    :: link?message -> assert(message == received); received++
    od;
done:
    skip
}
