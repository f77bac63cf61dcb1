/* A link between ranks outlives its connections: control's resume.go and log.go, node's
 * arbitrate.go and redial.go, and link's closing.go. One end sends records, and both close.
 * Offsets count frames, not bytes. There are no clocks: a doubt or a deadline may come at any
 * step. Each end makes one call at a time.
 *
 * No run is endless, because faults and serials are bounded, and a call is repeated only
 * if something has changed since the last. So a link that never ends is an invalid end state. */
#define RECORDS 2
#define WINDOW 1
#define FAULTS 2 /* cuts, needless doubts and deaths; one may strike the repair of another */
#define SLOTS 3  /* for connections */
#define STREAM 5 /* the most frames that an end sends */

#define LEADER 0
#define FOLLOWER 1
#define SENDER FOLLOWER

mtype = { data, credit, ack, marker, standing };
mtype = { broken, claimed, trusted, doubted };
/* An end of a connection waits for a standing, claims, waits for the follower's answer,
 * and is then the link's channel. It is 0 once it is closed. */
mtype = { waiting, claiming, answer_due, channel };

typedef Frame { mtype kind; byte value };

typedef End {
    byte serial;  /* 0 until the link has a Conn */
    mtype phase = broken;
    byte current; /* the slot of the channel, plus 1 */
    byte call;    /* that of the call that is under way, plus 1 */
    bool calling; /* it needs a connection */
    bool called;  /* nothing has changed since its last call began */
    bool over;
    byte read, acknowledged, logged, data_end, last_end;
    Frame log[STREAM]; /* by offset, and cleared once acknowledged */
    bool marked /* it has the peer's marker */
};

typedef Socket {
    mtype step;
    byte serial, received, peer_received;
    bool deaf /* no reset will reach it */
};

End ends[2];
Socket sockets[2 * SLOTS];
/* To each socket: a standing, its serial and its count, or a frame and, for checking, its offset. */
chan wire[2 * SLOTS] = [STREAM + 1] of { mtype, byte, byte };
bool cut[SLOTS];

byte sent, delivered, credits = WINDOW, faults;
bool died, replaced;
hidden byte i, j, came, number, count, held, at_once;

#define my ends[me]
#define AT(slot, who) (2 * (slot) + (who))
#define HERE AT(slot, me)
#define socket sockets[HERE]
#define FREE(slot) (!sockets[AT(slot, 0)].step && !sockets[AT(slot, 1)].step)
#define ENDED(slot) (cut[slot] || !sockets[AT(slot, 1 - me)].step)
#define ATTACHED (my.phase == trusted || my.phase == doubted)
#define LOST(who) (ends[who].phase == broken || ends[who].phase == doubted -> ends[who].serial : ends[who].serial - 1)
#define FINISHED (my.last_end && my.marked)
#define HOLDS (my.serial == socket.serial && my.phase == claimed)

#ifndef WITHOUT_SECRET
#define GONE (ends[1 - me].over || replaced)
#else
#define GONE ends[1 - me].over
#endif

inline changed() { ends[0].called = false; ends[1].called = false }

inline enter(next) { my.phase = next; changed() }

inline put(on, what, first, second)
{
    if
    :: !ENDED(on) -> wire[AT(on, 1 - me)]!what,first,second
    :: else
    fi
}

inline end_call(on, who) { ends[who].call = (ends[who].call == on + 1 -> 0 : ends[who].call) }

inline close(on)
{
    j = AT(on, me);
    do
    :: nempty(wire[j]) -> wire[j]?_,_,_
    :: empty(wire[j]) -> break
    od;
    sockets[j].step = 0; sockets[j].deaf = false;
    sockets[j].serial = 0; sockets[j].received = 0; sockets[j].peer_received = 0;
    end_call(on, me);
    j = AT(on, 1 - me);
    if
    :: sockets[j].step == waiting && len(wire[j]) == 0 -> sockets[j].step = 0; end_call(on, 1 - me)
    :: else /* it may still act on what it has been sent */
    fi;
    cut[on] = cut[on] && !FREE(on)
}

inline drop_channel()
{
    if
    :: my.current -> close((my.current - 1)); my.current = 0
    :: else
    fi
}

inline trim(to)
{
    for (i : 0 .. to - 1) { my.log[i].kind = 0; my.log[i].value = 0 }
}

inline acknowledge(to)
{
    assert(to <= my.logged);
    my.acknowledged = to;
    trim(to);
    assert(to == my.logged || my.log[to].kind)
}

inline write(what, body)
{
    my.log[my.logged].kind = what; my.log[my.logged].value = body;
    my.logged++;
    if
    :: ATTACHED ->
        put((my.current - 1), what, body, my.logged - 1);
#ifdef WITHOUT_LOG
        trim(my.logged)
#endif
    :: else
    fi
}

inline resume(from)
{
    assert(from >= my.acknowledged);
    acknowledge(from);
    for (i : from .. my.logged - 1) { put(slot, my.log[i].kind, my.log[i].value, i) }
    socket.step = channel;
    socket.serial = 0; socket.received = 0; socket.peer_received = 0;
    end_call(slot, me);
    my.current = slot + 1; my.calling = false;
    enter(trusted)
}

inline abandon()
{
    if
    :: socket.serial && HOLDS -> enter(broken); my.calling = true
    :: else
    fi;
    close(slot)
}

/* The rest of a claim, once C has left the old socket. */
inline tell_count()
{
    drop_channel();
#ifndef WITHOUT_COUNT_LAST
    socket.received = my.read;
#endif
    put(slot, standing, socket.serial, socket.received);
    socket.received = 0;
    if
    :: me == LEADER -> socket.step = answer_due
    :: else -> count = socket.peer_received; resume(count)
    fi
}

inline claim()
{
    assert(!replaced || ENDED(slot)); /* the link has one partner for life */
    my.calling = my.calling && my.serial > 0; /* the first dial ends here, and a repair goes on */
    if
    :: me == LEADER -> my.serial++
    :: else -> my.serial = number
    fi;
    /* Each fault costs one connection at most, and so does a call from an end that has left since. */
    assert(my.serial <= 1 + faults + ends[1 - me].over);
    enter(claimed);
    socket.step = claiming; socket.serial = my.serial;
#ifdef WITHOUT_COUNT_LAST
    socket.received = my.read;
#endif
}

inline leave()
{
    for (i : 0 .. SLOTS - 1) { close(i) }
    trim(STREAM);
    my.serial = 0; my.current = 0; my.calling = false;
    my.read = 0; my.acknowledged = 0; my.logged = 0; my.data_end = 0; my.last_end = 0;
    my.marked = false; my.over = true;
    enter(broken)
}

inline finish()
{
    if
    :: FINISHED -> write(ack, my.read)
    :: else
    fi
}

inline handle()
{
    assert(count == my.read); /* every frame comes once, and in order */
    my.read++;
    if
    :: came == data ->
        delivered++;
        assert(number == delivered);
        if
        :: delivered < RECORDS -> write(ack, my.read); write(credit, 0)
        :: else /* too little is owed */
        fi
    :: came == credit -> credits++; assert(credits <= WINDOW)
    :: came == ack ->
#ifndef WITHOUT_HIGHEST_ACK
        number = (number > my.acknowledged -> number : my.acknowledged);
#endif
        acknowledge(number)
    :: came == marker -> assert(!my.marked && delivered == RECORDS); my.marked = true; finish()
    :: else -> assert(false)
    fi
}

/* One end of one connection, from the end of the proofs on. */
proctype connection(byte slot; bit me)
{
end:
    do
    :: d_step { /* Choose or Follow. The zero claim has the effect of a hang-up. */
        socket.step == waiting && nempty(wire[HERE]) || socket.step == claiming ->
        if
        :: socket.step == waiting ->
            wire[HERE]?standing,number,count;
            if
            /* errOtherLink */
            :: (me == LEADER -> number : count) > 0 && my.serial == 0 -> assert(replaced); close(slot)
#ifndef WITHOUT_CHOOSING
            :: me == LEADER && number < my.serial && LOST(me) < my.serial -> close(slot)
#endif
#ifndef WITHOUT_FOLLOWING
            :: me == FOLLOWER && number <= my.serial -> close(slot)
#endif
            :: else -> claim(); socket.peer_received = count
            fi;
            at_once = socket.step == claiming && !my.current
        :: else -> at_once = true
        fi;
        if
        :: at_once && HOLDS -> tell_count()
        :: at_once && !HOLDS -> close(slot)
        :: else
        fi
    }
    :: d_step { /* the leader's Resume */
        socket.step == answer_due && nempty(wire[HERE]) ->
        wire[HERE]?standing,number,count;
        assert(number == socket.serial);
        if
        :: HOLDS -> resume(count)
        :: else -> close(slot)
        fi
    }
    :: d_step { /* a hang-up, or a deadline */
        (socket.step == waiting || socket.step == answer_due) && ENDED(slot) -> abandon()
    }
    :: d_step { /* C may still read while a claim waits for it */
        socket.step == channel && nempty(wire[HERE]) -> wire[HERE]?came,number,count; handle()
    }
    :: d_step { /* a reset, which may overtake the last frames */
        socket.step == channel && ATTACHED && ENDED(slot) && !socket.deaf ->
        drop_channel(); enter(broken); my.calling = true
    }
    :: d_step { /* silence */
        socket.step == channel && ATTACHED && cut[slot] && !socket.deaf ->
        socket.deaf = true;
#ifndef WITHOUT_DOUBT
        enter(doubted); my.calling = true
#endif
    }
    od
}

proctype rank(bit me)
{
end:
    do
    :: d_step {
        me == SENDER && my.serial && sent < RECORDS && credits ->
        credits--; sent++;
        write(data, sent);
        my.data_end = my.logged;
        held = 0;
        for (i : 0 .. STREAM - 1) { held = held + (my.log[i].kind == data) }
        assert(held <= WINDOW)
    }
    :: d_step { /* SendLast, after the proposals, which follow the records */
        my.serial && !my.last_end && (me == SENDER -> sent : delivered) == RECORDS ->
#ifndef WITHOUT_ACK_BEFORE_MARKER
        write(ack, my.read);
#endif
        write(marker, 0);
        my.last_end = my.logged;
        finish()
    }
    :: d_step { /* Settled */
#ifndef WITHOUT_SETTLING
        my.acknowledged >= my.last_end &&
#endif
        FINISHED -> assert(delivered == RECORDS); leave()
    }
    :: d_step { /* a call, up to the follower's first standing */
        my.calling && !my.call && !my.called && !GONE && (FREE(0) || FREE(1) || FREE(2)) ->
        i = (FREE(0) -> 0 : (FREE(1) -> 1 : 2));
        my.call = i + 1; my.called = true;
        sockets[AT(i, LEADER)].step = waiting; sockets[AT(i, FOLLOWER)].step = waiting;
        wire[AT(i, LEADER)]!standing,LOST(FOLLOWER),0
    }
    :: d_step { /* a call finds the port closed, another process on it, or the link ended */
        my.calling && !my.call && GONE && (my.phase == broken
#ifndef WITHOUT_GIVING_UP
            || my.phase == doubted && len(wire[AT(my.current - 1, me)]) == 0
#endif
        ) ->
        if
        :: FINISHED && my.acknowledged >= my.data_end -> assert(delivered == RECORDS)
        :: else -> assert(died) /* the link fails */
        fi;
        leave()
    }
    :: d_step { /* a needless doubt */
        faults < FAULTS && my.phase == trusted && !ENDED(my.current - 1) ->
        faults++; enter(doubted); my.calling = true
    }
    :: d_step { /* a sign of the peer again */
        my.phase == doubted && !cut[my.current - 1] -> enter(trusted); my.calling = false
    }
    :: atomic { /* a death, after which a new process of the same rank may take the port and call */
        faults < FAULTS && !died && !my.over && (ends[1 - me].serial || ends[1 - me].calling) ->
        d_step { faults++; died = true; leave() };
        if
        :: ends[1 - me].serial -> replaced = true; my.over = false; my.calling = true
        :: true
        fi
    }
    od
}

inline cut_off(slot) { faults < FAULTS && !FREE(slot) && !cut[slot] -> faults++; cut[slot] = true; changed() }

/* A cut connection takes no more frames. Each end finds out in its own way, or never. */
proctype network()
{
end:
    do
    :: d_step { cut_off(0) }
    :: d_step { cut_off(1) }
    :: d_step { cut_off(2) }
    od
}

init
{
    atomic {
        if
        :: ends[LEADER].calling = true
        :: ends[FOLLOWER].calling = true
        :: ends[LEADER].calling = true; ends[FOLLOWER].calling = true
        fi;
        run rank(LEADER); run rank(FOLLOWER); run network();
        for (i : 0 .. 2 * SLOTS - 1) { run connection(i / 2, i % 2) }
    }
    /* An end that has never used the link does not wait for it. */
    (ends[0].over || died && !ends[0].serial && !ends[0].calling) && (ends[1].over || died && !ends[1].serial && !ends[1].calling)
}
