/* Processes that offer, map, clear and release pages while a sweep runs, any of whom
 * may die between any two steps: grant's region_pages.go, region_sweep.go and
 * region_cleaner.go. There are more processes than slots, so that slots change hands. */
#define PAGES 2
#define SLOTS 2

#define FREE 0
#define LIVE 1
#define DEAD 2

/* A page's word is its owner's slot (2 bits), its reader's (2), whether it was
 * ever mapped (1) and its generation (3). A slot's is its state (2) and generation. */
#define OWNER 0
#define READER 2
#define MAPPED 16
#define holder(w, role) ((w) >> (role) & 3)
#ifndef WITHOUT_GENERATION
#define offered(by, generation) ((by) | (generation) << 5)
#else
#define offered(by, generation) (by)
#endif
#ifndef WITHOUT_READER
#define isFree(w) (((w) & 15) == 0)
#else
#define isFree(w) (((w) & 3) == 0)
#endif
#define without(w, role) ((w) & ~(3 << (role)))
#define unheld(w) (((w) & 15) == 0)
#define state(w) ((w) & 3)
#define become(w, to) ((w) & ~3 | (to))

byte page[PAGES], slot[SLOTS + 1], claims;
bool locked[SLOTS + 1]; /* by the kernel, for a process that lives */

byte turn = 1; /* they are all alike, so one order of starting will do */

/* The latest ticket. */
byte ticketFirst, ticketLast, ticketWord, ticketClaim;

/* What is checked: how many processes are using each page, under which claim, and
 * whether it has a message in it. */
byte users[PAGES], claim[PAGES];
bool message[PAGES];

inline use(first, last, under)
{
    d_step {
        for (i : first .. last) {
            assert(users[i] == 0 || claim[i] == under);
            assert(message[i] == (role == READER)); /* none is inherited, and none is lost */
            users[i]++; claim[i] = under; message[i] = true
        }
        using = true; used = true
    }
}

inline stopUsing()
{
    if
    :: using -> for (i : first .. last) { users[i]-- }
    :: else
    fi;
    using = false
}

/* A process may die before any write. To die before a read comes to the same. */
#define step(action) if :: d_step { action } :: goto die fi

inline clear(at)
{
    step(assert(users[at] == 0); message[at] = false)
}

/* A compare-and-swap from w. No page may become free with a message in it. */
inline swap(at, to)
{
    step(won = page[at] == w; page[at] = (won -> to : page[at]); assert(!unheld(page[at]) || !message[at]))
}

/* Lets go of a page that this process holds under the generation of mine. */
inline drop(at, role, clearing)
{
    do
    :: w = page[at];
       if
       :: w >> 5 != mine >> 5 || holder(w, role) != me -> break
       :: else
       fi;
       if
#ifndef WITHOUT_WITHDRAWAL
       :: clearing && unheld(without(w, role)) && !(w & MAPPED) -> swap(at, w | MAPPED)
#endif
       :: else ->
           if
#ifndef WITHOUT_CLEARING
           :: clearing && unheld(without(w, role)) -> clear(at)
#endif
           :: else
           fi;
           swap(at, without(w, role));
           if
           :: won -> break
           :: else
           fi
       fi
    od;
    w = 0; won = false
}

proctype user()
{
    byte me, first, last, role, mine, meant, i, w;
    bool won, using, used;
    atomic {
        turn == _pid;
        turn++;
        if
        :: goto die
        :: state(slot[1]) == FREE && !locked[1] -> me = 1
        :: state(slot[2]) == FREE && !locked[2] && (state(slot[1]) != FREE || locked[1]) -> me = 2
        fi;
        locked[me] = true;
        slot[me] = become(slot[me] + 4, LIVE);
        if
        :: role = OWNER; last = PAGES - 1; select (first : 0 .. PAGES - 1);
           claims++; meant = claims; mine = offered(me, claims)
        :: ticketWord != 0 -> role = READER; first = ticketFirst; last = ticketLast; mine = ticketWord; meant = ticketClaim
        fi
    };
    for (i : first .. last) {
        if
        :: role == OWNER ->
            w = page[i];
#ifndef WITHOUT_SWAP
            step(won = isFree(w) && page[i] == w; page[i] = (won -> mine : page[i]))
#else
            step(won = isFree(w); page[i] = (won -> mine : page[i]))
#endif
        :: else ->
            step(won = page[i] == mine; page[i] = (won -> mine | MAPPED | me << READER : page[i]))
        fi;
        if
        :: won
        :: else -> goto release
        fi
    }
    use(first, last, meant);
    if
    :: atomic { role == OWNER -> ticketFirst = first; ticketLast = last; ticketWord = mine; ticketClaim = meant }
    :: else
    fi;
    d_step { stopUsing() };
release:
    skip; /* or Spin would jump past the start of the loop */
    for (i : first .. last) {
        drop(i, role, (used || role == READER))
    }
    step(slot[me] = become(slot[me], FREE));
die:
    atomic { locked[me] = false; me = 0; first = 0; last = 0; role = 0; mine = 0; meant = 0; i = 0; w = 0; won = false; used = false }
}

#define gone(role) (holder(w, role) != 0 && (holder(w, role) == me || state(slot[holder(w, role)]) != LIVE))

proctype sweep(bool mortal)
{
    byte me, mine, rest, s, i, w, seen[SLOTS + 1];
    bool won;
    for (s : 1 .. SLOTS) {
        atomic {
            if
            :: state(slot[s]) == LIVE && !locked[s] -> slot[s] = become(slot[s], DEAD)
            :: else
            fi;
            seen[s] = (state(slot[s]) == DEAD -> slot[s] : 0);
#ifdef WITHOUT_SLOT_LAST
            slot[s] = (seen[s] -> become(slot[s], FREE) : slot[s])
#endif
        }
    }
    if
    :: !seen[1] && !seen[2] -> goto done /* nobody has died */
    :: else
    fi;
    /* The cleaner takes a free slot, or else a dead one. */
    atomic {
        if
        :: state(slot[1]) == FREE && !locked[1] -> me = 1
        :: state(slot[2]) == FREE && !locked[2] -> me = 2
        :: else ->
            if
            :: state(slot[1]) == DEAD && !locked[1] -> me = 1
            :: state(slot[2]) == DEAD && !locked[2] -> me = 2
            :: else -> goto done
            fi
        fi;
        locked[me] = true;
        slot[me] = become(slot[me] + 4, LIVE);
        claims++; mine = offered(me, claims) | MAPPED
    };
    for (i : 0 .. PAGES - 1) {
        do
        :: w = page[i];
           rest = (gone(OWNER) -> without(w, OWNER) : w);
           rest = (gone(READER) -> without(rest, READER) : rest);
           if
           :: rest == w -> break
           :: rest != w && !unheld(rest) -> swap(i, rest)
           :: else ->
#ifndef WITHOUT_TAKEOVER
               swap(i, mine);
               if
               :: won -> drop(i, OWNER, true); break
               :: else
               fi
#else
               clear(i); swap(i, rest)
#endif
           fi;
           if
           :: won -> break
           :: else
           fi
        od;
        atomic { w = 0; rest = 0; won = false }
    }
    step(slot[me] = become(slot[me], FREE));
    d_step { locked[me] = false; me = 0; mine = 0 };
    for (s : 1 .. SLOTS) {
        step(slot[s] = (seen[s] && slot[s] == seen[s] -> become(slot[s], FREE) : slot[s]))
    }
done:
    if
    :: !mortal -> assert(((page[0] | page[1]) & 15) == 0 && state(slot[1]) == FREE && state(slot[2]) == FREE)
    :: else
    fi;
die:
    atomic { locked[me] = false; me = 0; mine = 0; rest = 0; s = 0; i = 0; w = 0; seen[1] = 0; seen[2] = 0; won = false }
}

init
{
    atomic { run user(); run user(); run user(); run sweep(true) };
    _nr_pr == 1;
    run sweep(false)
}
