/* A window in an area, through drains and a death: the osc component's sharing.c, shared.c and lock_queue.c.
 *
 * Two origins use the owner's memory: directly, or by message if they cannot map the area or have left it. Either end
 * may be drained at any moment, and the second origin may die. No store may be lost, the lock must exclude, and every
 * wait must end. The code orders all of these words with fences, so there are no store buffers here.
 *
 * The window's lock and its data share no word, so a run tests one of them. Either the origins lock and unlock, or
 * they add to a counter while a thread of the owner's program stores. */
#define ORIGINS 2
#define MORTAL 1
#define NOBODY 0
#define OWNER 3
#define NUMBER(origin) (origin + 1)
#define BIT(origin) (1 << origin)

mtype = { SHARED, EXCLUSIVE, ADD, UNLOCK, DONE };

typedef pages {
    byte updater, writer, readers;
    bool has_queue, is_served;
    byte counter;
    bool stored /* by the owner's program */
}

/* The origins see only the area. The owner sees the area, and later the private copy. */
#define AREA 0
pages memory[2];
bit is_private;
bool is_open = true;
byte holders;

chan requests[ORIGINS] = [1] of { mtype };
chan answers[ORIGINS] = [1] of { mtype };
bool revoked[ORIGINS]; /* XS_REVOKE has been sent */

bool tests_lock, is_drained, is_paused, is_dead;

/* What is true, whatever the memory says. */
mtype holds[ORIGINS];
byte additions;
bool has_stored;

#define own memory[is_private]

inline unlock(at, origin)
{
    atomic {
        memory[at].readers = memory[at].readers & ~BIT(origin);
        memory[at].writer = (memory[at].writer == NUMBER(origin) -> NOBODY : memory[at].writer)
    }
}

#define looks_free(at, type) (memory[at].writer == NOBODY && (type == SHARED || memory[at].readers == 0))

/* xs_try_to_lock */
inline try_to_lock(at, origin, type)
{
    if
    :: !looks_free(at, type) -> is_taken = false
    :: else ->
        atomic {
            if
            :: type == SHARED -> memory[at].readers = memory[at].readers | BIT(origin)
            :: type == EXCLUSIVE && memory[at].writer == NOBODY -> memory[at].writer = NUMBER(origin)
            :: else
            fi
        };
        is_taken = (type == SHARED -> memory[at].writer == NOBODY : memory[at].writer == NUMBER(origin) && memory[at].readers == 0);
        if
        :: is_taken
        :: else -> unlock(at, origin)
        fi
    fi
}

inline add(at)
{
    value = memory[at].counter;
    atomic { assert(value == additions); memory[at].counter = value + 1; additions++; value = 0 };
    memory[at].updater = NOBODY
}

/* ---- An origin ---- */

inline leave()
{
#ifdef WITHOUT_KEEPING_LOCK
    unlock(AREA, me);
#endif
    atomic { is_direct = false; holders = holders & ~BIT(me) }
}

inline join()
{
#ifdef WITHOUT_SECOND_LOOK
    is_direct = is_open;
    holders = holders | (is_direct -> BIT(me) : 0)
#else
    holders = holders | BIT(me);
    if
    :: is_open -> is_direct = true
    :: else -> leave()
    fi
#endif
}

/* Between two accesses, progress or the helper may find a revocation, or that this guest is drained. */
inline may_leave()
{
    if
    :: is_direct -> leave()
    :: true
    fi
}

inline ask(request)
{
    requests[me]!request;
    do
    :: answers[me]?DONE -> break
    :: is_direct && revoked[me] -> leave()
    od
}

inline lock()
{
    do
    :: !is_direct || memory[AREA].is_served -> ask(type); break
    :: is_direct && revoked[me] -> leave()
    :: is_direct && !memory[AREA].has_queue && looks_free(AREA, type) ->
        try_to_lock(AREA, me, type);
        if
        :: is_taken -> is_taken = false; break
        :: else
        fi
    od;
    atomic { assert(!holds[1 - me] || (type == SHARED && holds[1 - me] == SHARED)); holds[me] = type; type = 0 }
}

inline accumulate()
{
    do
    :: !is_direct -> ask(ADD); break
    :: is_direct && revoked[me] -> leave()
    :: atomic { is_direct && memory[AREA].updater == NOBODY -> memory[AREA].updater = NUMBER(me) };
        add(AREA);
        break
    od
}

inline release()
{
    holds[me] = 0;
    if
    :: is_direct ->
        unlock(AREA, me);
        if
#ifndef WITHOUT_NUDGE
        :: memory[AREA].has_queue -> ask(UNLOCK)
#endif
        :: else
        fi
    :: else -> ask(UNLOCK)
    fi
}

proctype neighbour(bit me; byte rounds)
{
    bool is_direct, is_taken;
    mtype type;
    byte value;
    {
        if
        :: join()
        :: true
        fi;
        do
        :: atomic {
               rounds > 0 && tests_lock -> rounds--;
               if
               :: type = SHARED
               :: type = EXCLUSIVE
               fi
           };
           lock();
           may_leave();
           release()
        :: atomic { rounds > 0 && !tests_lock -> rounds-- }; may_leave(); accumulate()
        :: else -> break
        od;
end:    is_direct && revoked[me] -> leave()
    } unless { atomic { me == MORTAL && is_dead -> is_direct = false; is_taken = false; type = 0; value = 0; rounds = 0 } }
}

/* ---- The owner ---- */

mtype wanted[ORIGINS];
byte first; /* the origin at the head of the queue, if that has any */
bool is_lost; /* the owner has noticed the death */

#define is_queue_empty (!wanted[0] && !wanted[1])

inline dequeue(origin)
{
    atomic { wanted[origin] = 0; first = (wanted[1 - origin] -> 1 - origin : 0); own.has_queue = !is_queue_empty }
}

inline grant_to_waiters()
{
    do
    :: is_queue_empty -> break
    :: else ->
        try_to_lock(is_private, first, wanted[first]);
        if
        :: is_taken -> atomic { is_taken = false; answers[first]!DONE; who = first; dequeue(who); who = 0 }
        :: else -> break
        fi
    od
}

inline handle_lock(type)
{
    own.is_served = true;
    if
    :: is_queue_empty -> try_to_lock(is_private, who, type)
    :: else
    fi;
    if
    :: is_taken -> atomic { is_taken = false; answers[who]!DONE }
    :: else ->
        atomic { first = (is_queue_empty -> who : first); wanted[who] = type; own.has_queue = true };
#ifndef WITHOUT_SECOND_TRY
        grant_to_waiters()
#endif
    fi
}

inline handle_request()
{
    if
    :: request == SHARED || request == EXCLUSIVE -> handle_lock(request)
    :: request == ADD ->
#ifndef WITHOUT_UPDATER
#ifdef WITHOUT_EVICTION
        atomic { own.updater == NOBODY -> own.updater = OWNER };
#else
        atomic { own.updater == NOBODY || (is_dead && own.updater == NUMBER(MORTAL)) -> own.updater = OWNER };
#endif
#endif
        add(is_private);
        answers[who]!DONE
    :: request == UNLOCK -> unlock(is_private, who); answers[who]!DONE; grant_to_waiters()
    fi
}

/* xs_member_fail */
inline lose_member()
{
    is_lost = true;
    if
    :: wanted[MORTAL] -> dequeue(MORTAL)
    :: else
    fi;
    atomic { own.updater = (own.updater == NUMBER(MORTAL) -> NOBODY : own.updater) };
    unlock(is_private, MORTAL);
    grant_to_waiters()
}

#ifdef WITHOUT_FORGETTING
#define live_holders holders
#else
#define live_holders (is_lost -> holders & ~BIT(MORTAL) : holders)
#endif
#ifdef WITHOUT_CLOSING_FIRST
#define is_revoking (is_drained && !is_private)
#else
#define is_revoking (!is_open && !is_private)
#endif
#define is_unasked(origin) ((live_holders & BIT(origin)) && !revoked[origin])

inline relocate()
{
#ifndef WITHOUT_PAUSE
    is_paused = true;
#endif
    atomic {
        memory[1].updater = memory[AREA].updater;
        memory[1].writer = memory[AREA].writer;
        memory[1].readers = memory[AREA].readers;
        memory[1].has_queue = memory[AREA].has_queue;
        memory[1].is_served = memory[AREA].is_served;
        memory[1].counter = memory[AREA].counter;
        memory[1].stored = memory[AREA].stored
    };
    atomic { is_private = true; is_paused = false; assert(own.stored == has_stored) }
}

/* Progress and the helper, which take turns under the component's lock. */
proctype owner()
{
    bool is_taken;
    byte who, value;
    mtype request;
end:
    do
    :: if
       :: atomic { requests[0]?request -> who = 0 }
       :: atomic { !is_lost && nempty(requests[MORTAL]) -> requests[MORTAL]?request; who = MORTAL }
       fi;
       handle_request();
       atomic { who = 0; request = 0 }
    :: is_dead && !is_lost -> lose_member()
    :: is_drained && is_open -> is_open = false
#ifdef WITHOUT_WAITING
    :: is_revoking && !is_unasked(0) && !is_unasked(1) -> relocate()
#else
    :: is_revoking && live_holders == 0 -> is_open = false; relocate()
#endif
#ifndef WITHOUT_REVOCATION
    :: atomic { is_revoking && is_unasked(0) -> revoked[0] = true }
    :: atomic { is_revoking && is_unasked(1) -> revoked[1] = true }
#endif
    od
}

proctype program()
{
    atomic { !is_paused -> own.stored = true; has_stored = true }
}

proctype drain()
{
    is_drained = true;
    is_private
}

proctype death()
{
    atomic { is_dead = true; holds[MORTAL] = 0 }
}

init {
    atomic {
        run owner();
        run neighbour(MORTAL, 1);
        if
        :: run program()
        :: tests_lock = true
        fi;
        if
        :: true
        :: run drain()
        fi;
        if
        :: run neighbour(0, 1); run death()
        :: run neighbour(0, 2)
        fi
    }
}
