/* Processes that offer, map and release pages while a sweep runs, any of whom may
 * die between any two steps: grant's region_pages.go and region_sweep.go. There
 * are more processes than slots, so that slots change hands. */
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
#define state(w) ((w) & 3)
#define become(w, to) ((w) & ~3 | (to))

byte page[PAGES], slot[SLOTS + 1], claims;
bool locked[SLOTS + 1]; /* by the kernel, for a process that lives */

byte turn = 1; /* they are all alike, so one order of starting will do */

/* The latest ticket. */
byte ticketFirst, ticketLast, ticketWord, ticketClaim;

/* What is checked: how many processes are using each page, and under which claim. */
byte users[PAGES], claim[PAGES];

inline use(first, last, under)
{
    d_step {
        for (i : first .. last) {
            assert(users[i] == 0 || claim[i] == under);
            users[i]++; claim[i] = under
        }
        using = true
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

inline drop(at, role, should)
{
    do
    :: w = page[at];
       if
       :: holder(w, role) != 0 && (should) ->
           step(won = page[at] == w; page[at] = (won -> w & ~(3 << role) : page[at]));
           if
           :: won -> break
           :: else
           fi
       :: else -> break
       fi
    od;
    w = 0; won = false
}

proctype user()
{
    byte me, first, last, role, mine, meant, i, w;
    bool won, using;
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
        drop(i, role, w >> 5 == mine >> 5 && holder(w, role) == me)
    }
    step(slot[me] = become(slot[me], FREE));
die:
    atomic { locked[me] = false; me = 0; first = 0; last = 0; role = 0; mine = 0; meant = 0; i = 0; w = 0; won = false }
}

proctype sweep(bool mortal)
{
    byte s, i, w, seen[SLOTS + 1];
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
    for (i : 0 .. (seen[1] || seen[2] -> PAGES - 1 : -1)) { /* only if somebody has died */
        drop(i, OWNER, state(slot[holder(w, OWNER)]) != LIVE);
        drop(i, READER, state(slot[holder(w, READER)]) != LIVE)
    }
    for (s : 1 .. SLOTS) {
        step(slot[s] = (seen[s] && slot[s] == seen[s] -> become(slot[s], FREE) : slot[s]))
    }
    if
    :: !mortal -> assert(((page[0] | page[1]) & 15) == 0 && state(slot[1]) == FREE && state(slot[2]) == FREE)
    :: else
    fi;
die:
    atomic { s = 0; i = 0; w = 0; seen[1] = 0; seen[2] = 0; won = false }
}

init
{
    atomic { run user(); run user(); run user(); run sweep(true) };
    _nr_pr == 1;
    run sweep(false)
}
