/* An area of two pages, whose first is the list of holders: areas.go and sweep_areas.go in
 * internal/shm/region/alloc. Its owner, two holders and a sweep may each die between any two
 * steps. A page that falls free is another's at once. The sweep's first half is all that a release
 * without areas does, and a sweep that dies after it stands for one of those. */
#define PAGES 2
#define ENTRIES 2

/* Process slots. The holders have 2 and 3. */
#define OWNER 1
#define SWEEP 4
#define LAST_SWEEP 5
#define KEEPER 7

/* A page's word is its owner's slot (3 bits), its reader's (3), and a bit for the area's generation. */
#define AREA 64
#define ownerOf(w) ((w) & 7)
#define readerOf(w) ((w) >> 3 & 7)
#define withReader(w, p) ((w) & ~56 | (p) << 3)
#define orFree(w) (((w) & 63) == 0 -> 0 : (w))
#define OPEN (AREA | KEEPER << 3 | OWNER)
#define isKept(w) ((w) & AREA && readerOf(w) == KEEPER)
#define holds(w) (ownerOf(w) == me || readerOf(w) == me)
#define gone(p) ((p) != 0 && !live[p])
#define hasGoneHolder(w) (gone(ownerOf(w)) || gone(readerOf(w)))

/* An entry of the list is a slot or zero. Anything else that the page may hold is no entry. */
#define NO_ENTRY 255

byte page[PAGES], entry[ENTRIES] = NO_ENTRY;
bool live[8] = true, killed[8];
bool offered, offerOver;

/* What is checked: how many processes are using the area, and which pages have data or an heir. */
byte users;
bool data[PAGES], inherited[PAGES];

#define step(action) if :: d_step { action } :: me != LAST_SWEEP -> goto die fi

inline swap(at, to)
{
    step(inherited[at] = inherited[at] || (page[at] == w && orFree(to) == 0);
         page[at] = (page[at] == w -> orFree(to) : page[at]); w = 0; rest = 0;
         assert(!inherited[at] || (users == 0 && !data[at])))
}

inline clear(at)
{
    step(assert(users == 0 && !inherited[at]); data[at] = false;
         entry[0] = (at == 0 -> NO_ENTRY : entry[0]); entry[1] = (at == 0 -> NO_ENTRY : entry[1]))
}

/* Lets go of a page, as its owner or its reader. The last holder clears it first. */
inline drop(at)
{
    do
    :: atomic { !holds(page[at]) -> break }
    :: atomic { holds(page[at]) -> w = page[at]; rest = (ownerOf(w) == me -> w & ~7 : withReader(w, 0)) };
       if
       :: orFree(rest) == 0 -> clear(at)
       :: else
       fi;
       swap(at, rest)
    od
}

inline freeKept(first)
{
    for (i : first .. PAGES - 1) {
        do
        :: atomic { !isKept(page[i]) -> break }
        :: atomic { isKept(page[i]) -> w = page[i] };
#ifndef WITHOUT_TAKEOVER
           swap(i, withReader(w, me));
           drop(i)
#else
           if
           :: ownerOf(w) == 0 -> clear(i)
           :: else
           fi;
           swap(i, withReader(w, 0))
#endif
        od
    }
}

/* Sets wanted if an entry names a living process, or is no entry. */
#define counts(e) ((e) == NO_ENTRY || ((e) != 0 && live[(e) & 7]))
inline readList()
{
    wanted = counts(entry[0]);
    wanted = wanted || counts(entry[1])
}

inline freeIfAbandoned()
{
#ifdef WITHOUT_CLOSED_FIRST
    readList();
#endif
    if
    :: page[0] & AREA && ownerOf(page[0]) != 0
    :: else ->
#ifndef WITHOUT_CLOSED_FIRST
        readList();
#endif
        if
        :: wanted && isKept(page[0])
        :: atomic { !(wanted && isKept(page[0])) -> wanted = false }; freeKept(0)
        fi
    fi
}

#define LOCALS byte i, w, rest; bool wanted
#define FORGET i = 0; w = 0; rest = 0; wanted = false

proctype owner(byte me)
{
    LOCALS;
    for (i : 0 .. PAGES - 1) {
        step(page[i] = AREA | OWNER)
    }
    step(entry[0] = 0; entry[1] = 0; data[0] = true);
    for (i : 0 .. PAGES - 1) {
        step(page[i] = withReader(page[i], KEEPER))
    }
    atomic { users++; data[1] = true; offered = true; offerOver = true };
    users--;
    for (i : 0 .. PAGES - 1) {
        drop(i)
    }
    freeIfAbandoned();
die:
    atomic { killed[me] = true; offerOver = true; FORGET }
}

proctype holder(byte me)
{
    LOCALS;
    byte mine;
    bool won;
    offerOver;
    if
    :: offered && page[0] == OPEN
    :: else -> goto die
    fi;
    /* It takes the first entry that names no living process. */
    do
    :: w = entry[mine];
       if
       :: w == NO_ENTRY -> goto die
       :: w != NO_ENTRY && (w == 0 || !live[w]) -> step(won = entry[mine] == w; entry[mine] = (won -> me : entry[mine]))
       :: else
       fi;
       if
       :: won -> break
       :: !won && mine == ENTRIES - 1 -> goto die
       :: else -> mine++
       fi
    od;
    if
#ifndef WITHOUT_SECOND_LOOK
    :: page[0] != OPEN
#else
    :: false
#endif
    :: else ->
        d_step { assert(data[1] && !inherited[1]); users++ };
        users--
    fi;
    step(entry[mine] = (entry[mine] == me -> 0 : entry[mine]); mine = 0; w = 0; won = false);
    freeIfAbandoned();
die:
    atomic { killed[me] = true; mine = 0; won = false; FORGET }
}

/* A second holder, whose steps are coarser. It ends or dies without freeing anything. */
proctype bystander(byte me)
{
    atomic {
        offerOver;
        if
        :: offered && page[0] == OPEN && entry[1] == 0 -> entry[1] = me; users++
        :: else -> goto die
        fi
    };
    atomic {
        users--;
        if
        :: entry[1] = 0
        :: true
        fi;
die:
        killed[me] = true
    }
}

proctype sweep(byte me)
{
    LOCALS;
    atomic {
        for (i : OWNER .. SWEEP) {
            live[i] = !killed[i]
        }
#ifdef WITHOUT_KEEPER
        live[KEEPER] = live[OWNER]
#endif
    };
    for (i : 0 .. PAGES - 1) {
        do
        :: atomic { !hasGoneHolder(page[i]) -> break }
        :: atomic {
               hasGoneHolder(page[i]);
               w = page[i];
               rest = (gone(ownerOf(w)) -> w & ~7 : w);
               rest = (gone(readerOf(w)) -> withReader(rest, 0) : rest)
           };
           if
           :: orFree(rest) != 0 -> swap(i, rest)
           :: else -> swap(i, me); drop(i)
           fi
        od
    }
    atomic { FORGET };
    if
    :: isKept(page[0]) -> freeIfAbandoned()
    :: else ->
        /* A page is abandoned if the list is found gone after the page was found kept. */
        if
        :: isKept(page[1]) ->
            if
            :: isKept(page[0]) -> freeIfAbandoned()
#ifndef WITHOUT_REMAINDER
            :: else -> freeKept(1)
#else
            :: else
#endif
            fi
        :: else
        fi
    fi;
die:
    atomic { killed[me] = true; FORGET }
}

init
{
    atomic { run owner(OWNER); run holder(2); run bystander(3); run sweep(SWEEP) };
    _nr_pr == 1;
    run sweep(LAST_SWEEP);
    _nr_pr == 1;
    assert(page[0] == 0 && page[1] == 0)
}
