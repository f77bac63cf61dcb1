package faults

import (
	"os"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/xensock/xensock/grant"
	. "github.com/xensock/xensock/internal/testkit"
)

// The stated limits.
const (
	// atOnce is what a busy machine is allowed for that.
	atOnce = 5 * time.Second
	// Silence is looked for eight times in each timeout.
	silenceLimit = Timeout + Timeout/4 + atOnce

	stall     = time.Second
	shortStop = 50 * time.Millisecond
)

// A trial is one conversation.
type trial struct {
	World
	fault  Fault
	dialer bool // is the victim
	at     Step
	stop   time.Duration // the length of a Stop
	again  string        // as in Order
	then   Fault         // as in Order
}

// A result is what the two ends reported last. A victim that was killed has its last words there.
type result struct {
	victim, other Report
	// noticed is the time from the fault to the last error.
	noticed time.Duration
}

var (
	// starting keeps the machine from being so busy that the limits mean nothing.
	starting = make(chan struct{}, runtime.GOMAXPROCS(0))
	// Each rank has a port of its own, below those that the kernel hands out.
	ports atomic.Int32
)

func (tr trial) setUp(t *testing.T) (victim, other *process, region string) {
	starting <- struct{}{}
	defer func() { <-starting }()
	if tr.Backend == grant.Region {
		file := Must(os.CreateTemp(inMemory, "region"))
		region = file.Name()
		Check(t, file.Truncate(1<<20), file.Close())
		t.Cleanup(func() { os.Remove(region) })
	}
	order := func(victim bool) Order {
		return Order{
			World: tr.World, Region: region, Port: 1024 + int(ports.Add(1))%30000, Dials: victim == tr.dialer,
			Fault: tr.fault, At: tr.at, Victim: victim, Again: tr.again, Then: tr.then,
		}
	}
	victim, other = start(t, endName(tr.dialer), order(true)), start(t, endName(!tr.dialer), order(false))
	if tr.Apart {
		layCable(t, victim, other)
	}
	for range 2 {
		a, b := victim.await(Waiting), other.await(Waiting)
		victim.cue(Cue{Proceed: true, Address: b.Address})
		other.cue(Cue{Proceed: true, Address: a.Address})
	}
	return victim, other, region
}

func (tr trial) kills() bool { return tr.fault == Kill || tr.fault == Stall || tr.then == Kill }

func endName(dialer bool) string {
	if dialer {
		return "dialer"
	}
	return "listener"
}

func (tr trial) run(t *testing.T) (r result) {
	victim, other, region := tr.setUp(t)
	struck := tr.strike(t, victim, other)
	if tr.then != "" {
		tr, struck = tr.strikeAgain(t, victim, other)
	}
	ends := map[*process]*Report{victim: &r.victim, other: &r.other}
	if tr.kills() {
		r.victim = struck
		delete(ends, victim)
	}
	// A listener does not hear of a handshake that fails, and waits until it is closed.
	mayWait := func(p *process) bool { return tr.Network != "" && tr.at.Stage == Handshake && p.name == endName(false) }
	for p, report := range ends {
		if !mayWait(p) {
			*report = p.await(Ended)
		}
	}
	if tr.fault == "" {
		tr.judge(t, r)
		return r // all others are waiting, and Stutter audits the same conversation
	}
	for p := range ends {
		p.cue(Cue{Audit: true})
	}
	for p, report := range ends {
		if mayWait(p) {
			*report = p.await(Ended)
		}
		p.await(Clean)
		if report.Outcome != Whole {
			r.noticed = max(r.noticed, report.Time.Sub(struck.Time))
		}
	}
	if region != "" {
		// This frees the pages of the dead, and only theirs.
		if s := Must(grant.InspectRegion(region)); s.Space.Free != s.Space.Total || len(s.Processes) > 0 {
			t.Errorf("the region is left with %+v, and %d processes", s.Space, len(s.Processes))
		}
	}
	tr.judge(t, r)
	return r
}

// strike sees the fault through, and returns the victim's report of it.
func (tr trial) strike(t *testing.T, victim, other *process) (struck Report) {
	switch tr.fault {
	case "":
		return struck
	case Stutter:
		for struck = victim.await(Struck, Ended); struck.Event == Struck; struck = victim.await(Struck, Ended) {
			victim.awaitStop()
			time.Sleep(shortStop)
			victim.resume()
		}
		victim.heard = append(victim.heard, struck)
		return struck
	}
	struck = victim.await(Struck, Ended)
	if struck.Event == Ended {
		t.Fatalf("the step never came: %+v", struck)
	}
	if tr.cutsRanks() {
		tr.cutRanks(t, victim, other)
		return struck
	}
	switch tr.fault {
	case Kill:
		victim.awaitDeath()
		other.cue(Cue{Broken: true})
	case Stall:
		// A rank that was only waiting now calls too.
		other.cue(Cue{Broken: true})
		time.Sleep(stall)
		struck.Time = time.Now()
		victim.cue(Cue{Proceed: true})
		victim.awaitDeath()
	case Stop:
		victim.awaitStop()
		time.Sleep(tr.stop)
		victim.resume()
	case LinkReset, LinkFIN, LinkSilence:
		tr.cutLink(t, victim, other)
	default:
		victim.cue(Cue{Cut: tr.fault})
		sockets := victim.await(Severed).Sockets
		// One end's reset reaches the other by itself.
		if tr.fault != Reset {
			other.cue(Cue{Cut: tr.fault})
			other.await(Severed)
		}
		if sockets == 0 && !tr.at.mayFollowTheEnd() {
			t.Fatal("there was no connection to cut")
		}
		other.cue(Cue{Broken: true})
		victim.cue(Cue{Broken: true})
		victim.cue(Cue{Proceed: true})
	}
	return struck
}

// mayFollowTheEnd reports whether the other end may have closed the connection by the step.
func (s Step) mayFollowTheEnd() bool {
	return s.Stage == Close && slices.Contains([]string{"after-marker", "before-ack", "after-ack", "after-half-close"}, s.Name)
}

// allowed lists the ways in which an end that lives may finish.
func (tr trial) allowed() (outcomes []Outcome) {
	if tr.cutsRanks() {
		return tr.allowedAfterCut()
	}
	switch tr.fault {
	case Kill, Stall, Reset, FIN:
		outcomes = append(outcomes, Lost)
	case Silence:
		outcomes = append(outcomes, TimedOut)
	case Stop:
		// HandshakeTimeout is shorter. The other end applies it until it has the victim's marker.
		if tr.Network != "" && tr.at.Stage == Handshake && tr.at.Name != "after-marker" {
			return []Outcome{Unconnected, Lost, Whole}
		}
		fallthrough
	default:
		return []Outcome{Whole}
	}
	if tr.at.Stage == Handshake {
		outcomes = append(outcomes, Unconnected)
	}
	// Rings outlast the connection until its loss is noticed.
	if tr.at.Stage == Close || tr.fault == Stall || tr.fault != Kill && tr.Backend != 0 {
		outcomes = append(outcomes, Whole)
	}
	return outcomes
}

// limit is the time that the fault has to become an error, or 0 if it is to be none.
func (tr trial) limit() time.Duration {
	if tr.cutsRanks() {
		return tr.limitAfterCut()
	}
	return map[Fault]time.Duration{Kill: atOnce, Stall: atOnce, Reset: atOnce, FIN: atOnce, Silence: silenceLimit}[tr.fault]
}

// lostOnTCP reports whether the fault has destroyed bytes that a socket had given to its TCP
// connection. The Close of a net.TCPConn does not report that either. Nothing excuses the
// loss of bytes in shared memory, unless they come after such a gap.
func (tr trial) lostOnTCP(writer, reader Report) bool {
	return tr.Joins() && (tr.fault == Reset || tr.fault == Silence) && reader.TCPReceived < writer.TCPSent
}

func (tr trial) judge(t *testing.T, r result) {
	for _, end := range []struct {
		dialer    bool
		own, peer Report
	}{{tr.dialer, r.victim, r.other}, {!tr.dialer, r.other, r.victim}} {
		name, own, peer := endName(end.dialer), end.own, end.peer
		switch {
		case own.Event != Ended:
		case !slices.Contains(tr.allowed(), own.Outcome):
			t.Errorf("the %s's outcome is %q, and not one of %q: %s", name, own.Outcome, tr.allowed(), own.Error)
		case own.Outcome == Whole && own.Received != peer.Sent && peer.Event == Ended:
			t.Errorf("the %s saw a clean end after %d bytes of %d", name, own.Received, peer.Sent)
		case own.Outcome == Whole && peer.Event == Ended && peer.Received != own.Sent && !tr.lostOnTCP(own, peer):
			t.Errorf("the %s closed with no error, but only %d bytes of %d arrived", name, peer.Received, own.Sent)
		}
	}
	tr.judgeLinkCut(t, r)
	// On shared memory, a socket's finished Write outlives its process.
	shared := tr.Backend != 0 && !slices.Contains([]Stage{Overflow, Drain, Return}, tr.at.Stage)
	if tr.fault == Kill && tr.Network != "" && shared && r.other.Received < r.victim.Sent {
		t.Errorf("%d bytes were written before the death, and %d arrived", r.victim.Sent, r.other.Received)
	}
	if limit := tr.limit(); limit > 0 && r.noticed > limit {
		t.Errorf("the error took %v, and the limit is %v", r.noticed, limit)
	}
}
