/* Rounds that either end may begin at any moment, or both at once, while end 0
 * sends to end 1: link's switch.go. The other direction is its mirror image.
 * A lost record shows as an invalid end state. */
#define RECORDS 3
#define ROUNDS 2 /* that each end may begin */

#define SHARED 0 /* as a want, the greater wins */
#define TCP 1
#define PENDING 2

mtype = { data, proposal, verdict, marker };

chan wire[2] = [RECORDS + 3] of { mtype, byte }; /* to each end */
chan control[2] = [2] of { mtype, byte };
chan ring[2] = [2] of { byte }; /* the old and the new, in turn */
chan inbox = [RECORDS] of { byte };
chan held = [RECORDS] of { byte };

byte path[2] = SHARED; /* end 0's for sending, and end 1's for receiving */
bit current[2];
bool holding;

active proctype sender()
{
    byte n;
    for (n : 1 .. RECORDS) {
        if
        :: atomic { path[0] == SHARED && nfull(ring[current[0]]) -> ring[current[0]]!n }
        :: atomic { path[0] == TCP -> wire[1]!data,n }
        fi
    }
}

active proctype receiver()
{
    byte n, got;
    for (n : 1 .. RECORDS) {
        atomic {
            if
            :: inbox?got
            :: empty(inbox) && path[1] == SHARED && nempty(ring[current[1]]) -> ring[current[1]]?got
            fi;
            assert(got == n)
        }
    }
    timeout; /* nothing more can happen */
    assert(empty(inbox) && empty(held) && empty(ring[0]) && empty(ring[1]))
}

proctype serve(bit me)
{
    mtype kind;
    byte value;
end:
    do
    :: d_step {
        wire[me]?kind,value;
        if
        :: kind == data && holding -> held!value
        :: kind == data && !holding -> inbox!value
        :: else ->
#ifndef WITHOUT_HOLDING
            holding = holding || kind == marker && me == 1;
#endif
            assert(len(control[me]) < 2); /* maxStepsAhead */
            control[me]!kind,value
        fi;
        kind = 0; value = 0
    }
    od
}

inline exchange(kind, mine)
{
    wire[1 - me]!kind,mine;
    atomic { control[me]?came,theirs; assert(came == kind) }
}

inline pour(from)
{
    do
    :: nempty(from) -> from?record; inbox!record
    :: empty(from) -> break
    od
}

inline move(to)
{
    if
    :: me == 0 ->
#ifndef WITHOUT_STOP
        path[0] = PENDING;
#endif
        wire[1]!marker,0;
        atomic { current[0] = 1 - current[0]; path[0] = to };
        control[0]?marker,_
    :: else ->
        exchange(marker, 0);
        path[1] = PENDING;
        d_step {
#ifndef WITHOUT_SAVING
            pour(ring[current[1]]);
#endif
            pour(held);
            holding = false; record = 0;
            current[1] = 1 - current[1];
            path[1] = to
        }
    fi
}

proctype manage(bit me)
{
    byte begun, want, theirs, record;
    bit mapped;
    mtype came;
end:
    do
    :: if
       :: atomic { begun < ROUNDS -> begun++; select (want : SHARED .. TCP) }
       :: nempty(control[me])
       :: atomic { begun < ROUNDS -> begun = ROUNDS }; goto end
       fi;
       exchange(proposal, want);
       if
#ifndef WITHOUT_AGREEMENT
       :: want == TCP || theirs == TCP -> move(TCP)
#else
       :: want == TCP -> move(TCP)
#endif
       :: else ->
           select (mapped : 0 .. 1); /* the offers, of which either may fail */
           exchange(verdict, mapped);
           if
           :: mapped && theirs -> move(SHARED)
           :: else ->
               if
               :: path[me] == TCP -> move(TCP)
               :: else /* the old rings will do */
               fi
           fi
       fi;
       atomic { mapped = 0; theirs = 0; came = 0 }
    od
}

init
{
    atomic { run serve(0); run serve(1); run manage(0); run manage(1) }
}
