package node_test

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/internal/link/mailbox"
	"github.com/xensock/xensock/internal/node"
	"github.com/xensock/xensock/internal/shm/pool"
	. "github.com/xensock/xensock/internal/testkit"
	. "github.com/xensock/xensock/internal/testkit/linktest"
	"github.com/xensock/xensock/modex"
	"github.com/xensock/xensock/ringbuf"
)

// mailEnd returns a rank with a mailbox for two senders. It requires shared memory, and nothing
// listens to its doorbell, so a test calls Collect unless it means to wait for a tick.
func mailEnd(t *testing.T, rank uint32, region string) End {
	backends := pool.New("")
	view := backends.View(pool.Options{Kinds: []grant.Kind{grant.Region}, Region: region})
	t.Cleanup(backends.Close)
	t.Cleanup(view.Close)
	ref := view.Acquire()
	defer ref.Close()
	return NewEnd(t, rank, func(cfg *Setup) {
		cfg.Config.Backends = view
		cfg.RequireShared = true
		cfg.Mailbox = Must(mailbox.Open(ref, ref.List[0], 2))
		cfg.Self.Mailbox = cfg.Mailbox.Address
	})
}

func mailEnds(t *testing.T) (a, b End, region string) {
	region = RegionFile(t, 4<<20)
	return mailEnd(t, 0, region), mailEnd(t, 1, region), region
}

func hasLink(p *node.Peer) bool { return p.Conn() != nil }

// post sends messages that must all go as letters.
func post(t *testing.T, p *node.Peer, sizes ...int) {
	t.Helper()
	Check(t, SendAll(Bounded(t), p, sizes))
	if hasLink(p) {
		t.Fatal("the messages have made a link")
	}
}

// overwrite changes the bytes of a region that lie at an offset from the first place that holds mark.
func overwrite(t *testing.T, region string, mark []byte, offset int, with []byte) {
	t.Helper()
	at := bytes.Index(Must(os.ReadFile(region)), mark)
	if at < 0 {
		t.Fatal("the mark is not in the region")
	}
	file := Must(os.OpenFile(region, os.O_WRONLY, 0))
	defer file.Close()
	Check(t, Second(file.WriteAt(with, int64(at+offset))))
}

// proofOf returns the random value with which a rank's mailbox starts.
func proofOf(e End) []byte { return e.Config.Self.Mailbox[2:18] }

func TestLettersNeedNoLink(t *testing.T) {
	t.Parallel()
	a, b, region := mailEnds(t)
	sizes := []int{0, 30, mailbox.MaxLetter}
	post(t, a.To(b), sizes...)
	b.Collect()
	fromA := b.Arrival()
	if fromA == nil || fromA.Record.Name() != a.Config.Self.Name() {
		t.Fatalf("arrival: %+v", fromA)
	}
	Check(t, RecvAll(Bounded(t), fromA, sizes))
	post(t, fromA, 7)
	a.Collect()
	Check(t, RecvAll(Bounded(t), a.To(b), []int{7}))
	ExpectPath(t, link.Shared, a.To(b), fromA)
	if got, want := fromA.Status().Shared, (link.Traffic{Sent: 7, Received: 30 + mailbox.MaxLetter}); got != want {
		t.Errorf("the status has %+v, want %+v", got, want)
	}
	if bytes.Contains(Must(os.ReadFile(region)), a.Config.Self.Secret[:]) {
		t.Error("the sender's secret is in the region")
	}

	// The introduction is all that b knows of a, and is enough to call it.
	Check(t, SendAll(Bounded(t), fromA, []int{5000}), RecvAll(Bounded(t), a.To(b), []int{5000}))
	if again := b.Arrival(); again != nil {
		t.Errorf("%s arrived twice", again.Record.Name())
	}
}

func TestSenderThatIsStillCallingCanBeCalledBack(t *testing.T) {
	t.Parallel()
	a, b, _ := mailEnds(t)
	// This is what b knows of a between a's handshake and the start of their link.
	caller := a.Config.Self
	caller.Addrs = nil
	caller.Secret = modex.Secret{}
	fromA := b.Peer(caller)
	post(t, a.To(b), 1)
	b.Collect()
	Check(t, RecvAll(Bounded(t), fromA, []int{1}))
	Check(t, SendAll(Bounded(t), fromA, []int{5000}), RecvAll(Bounded(t), a.To(b), []int{5000}))
	ExpectPath(t, link.Shared, a.To(b), fromA)
}

func TestLettersComeBeforeWhatFollowsOnTheLink(t *testing.T) {
	t.Parallel()
	for letters := range 20 {
		t.Run(fmt.Sprint(letters), func(t *testing.T) {
			a, b, _ := mailEnds(t)
			// One end's long message starts the link while the other may still be posting.
			early := append(slices.Repeat([]int{20}, letters), 2000, 1, 2)
			many := slices.Repeat([]int{9}, 100)
			ctx := Bounded(t)
			Check(t, Together(
				func() error { return SendAll(ctx, a.To(b), early) }, func() error { return RecvAll(ctx, b.To(a), early) },
				func() error { return SendAll(ctx, b.To(a), many) }, func() error { return RecvAll(ctx, a.To(b), many) }))
			ExpectPath(t, link.Shared, a.To(b), b.To(a))
		})
	}
}

func TestSendersWithoutASlotMakeLinks(t *testing.T) {
	t.Parallel()
	a, b, region := mailEnds(t)
	post(t, a.To(b), 1)
	post(t, mailEnd(t, 2, region).To(b), 1)
	for name, sender := range map[string]End{"a third sender": mailEnd(t, 3, region), "a rank without a mailbox": NewEnd(t, 4, Region(region))} {
		Check(t, Talk(Bounded(t), sender.To(b), b.To(sender), 1))
		if !hasLink(sender.To(b)) {
			t.Errorf("%s has no link", name)
		}
	}

	// This is how a mailbox looks from a copy of its region.
	overwrite(t, region, proofOf(a), 0, []byte{^proofOf(a)[0]})
	misled := mailEnd(t, 5, region)
	Check(t, SendAll(Bounded(t), misled.To(a), []int{1}))
	if !hasLink(misled.To(a)) {
		t.Error("a letter went into pages that are not the peer's")
	}
}

func TestCloseIsOrderlyWithoutALink(t *testing.T) {
	t.Parallel()
	t.Run("the sender closes", func(t *testing.T) {
		t.Parallel()
		a, b, _ := mailEnds(t)
		post(t, a.To(b), 1, 2)
		Check(t, a.Close(Bounded(t)), RecvAll(Bounded(t), b.To(a), []int{1, 2}))
		_ = ExpectEnd(t, b.To(a), link.ErrClosed)
	})
	t.Run("the sender closes just before a drain", func(t *testing.T) {
		t.Parallel()
		a, b, region := mailEnds(t)
		// No tick may come between the close and the drain.
		resume := node.PauseMail(b.Node)
		post(t, a.To(b), 1, 2)
		Check(t, a.Close(Bounded(t)), grant.DrainRegion(region, [16]byte{}))
		resume()
		Check(t, RecvAll(Bounded(t), b.To(a), []int{1, 2}))
		_ = ExpectEnd(t, b.To(a), link.ErrClosed)
	})
	for _, first := range []string{"closing end", "other end"} {
		t.Run("a drain is first seen by the "+first, func(t *testing.T) {
			a, b, region := mailEnds(t)
			post(t, a.To(b), 1, 2)
			node.InspectMail(a.Node)
			node.InspectMail(b.Node)
			Check(t, grant.DrainRegion(region, [16]byte{}))
			Eventually(t, "both ends can see the drain", func() bool {
				return a.Config.Mailbox.Health() != nil && b.Config.Mailbox.Health() != nil
			})
			var act func()
			if first == "closing end" {
				node.InspectMail(a.Node)
				Check(t, a.Close(Bounded(t)))
				act = node.InspectMail(b.Node)
			} else {
				act = node.InspectMail(b.Node)
				Check(t, a.Close(Bounded(t)))
			}
			act()
			Check(t, RecvAll(Bounded(t), b.To(a), []int{1, 2}))
			_ = ExpectEnd(t, b.To(a), link.ErrClosed)
		})
	}
	t.Run("the receiver closes", func(t *testing.T) {
		a, b, _ := mailEnds(t)
		post(t, a.To(b), 1)
		Check(t, b.Close(Bounded(t)))
		if err := SendAll(Bounded(t), a.To(b), []int{1}); !errors.Is(err, link.ErrClosed) {
			t.Error(err)
		}
	})
}

func TestDrainMovesLettersToTCP(t *testing.T) {
	t.Parallel()
	a, b, region := mailEnds(t)
	post(t, a.To(b), 1, 2, 3)
	Check(t, grant.DrainRegion(region, [16]byte{}))
	Eventually(t, "both ends are on TCP", func() bool { return a.To(b).Status().Path == link.TCP && b.To(a).Status().Path == link.TCP })
	if why := a.To(b).Status().Why; !strings.Contains(why, "drained") {
		t.Errorf("the reason is %q", why)
	}
	Eventually(t, "the mailboxes are cleared", func() bool {
		content := Must(os.ReadFile(region))
		return !bytes.Contains(content, proofOf(a)) && !bytes.Contains(content, proofOf(b))
	})
	Check(t, RecvAll(Bounded(t), b.To(a), []int{1, 2, 3}), Talk(Bounded(t), a.To(b), b.To(a), 4))
}

func TestOverwrittenLettersFailTheLink(t *testing.T) {
	t.Parallel()
	const firstState, firstSlot = 1024, 4096
	for name, damage := range map[string]struct {
		offset int
		with   []byte
	}{
		"a state of zero":         {firstState, make([]byte, 8)},
		"a length beyond a slot":  {firstState, []byte{0xff, 0xff}},
		"a length within a frame": {firstState, []byte{3, 0}},
		"an endless frame":        {firstSlot + 4, []byte{0xff, 0xff, 0xff, 0xff}},
		"a short introduction":    {firstSlot + 4, []byte{0, 0, 0, 1}},
		"the owner's own rank":    {firstSlot + 8, []byte{0, 0, 0, 1}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a, b, region := mailEnds(t)
			// No tick may collect the letter before it is damaged.
			resume := node.PauseMail(b.Node)
			post(t, a.To(b), 1)
			overwrite(t, region, proofOf(b), damage.offset, damage.with)
			resume()
			_ = ExpectEnd(t, b.To(a), ringbuf.ErrCorrupt)
			_ = ExpectEnd(t, a.To(b), link.ErrPeerLost)
		})
	}
}

func TestPeerWhosePulseStopsIsCalled(t *testing.T) {
	t.Parallel()
	for _, dies := range []string{"sender", "receiver"} {
		t.Run(dies, func(t *testing.T) {
			t.Parallel()
			dead, survivor, _ := mailEnds(t)
			if dies == "sender" {
				post(t, dead.To(survivor), 1)
			} else {
				post(t, survivor.To(dead), 1)
			}
			defer node.PauseMail(dead.Node)()
			closeForGood(t, dead.Config.Listeners[0].(*net.TCPListener))
			if dies == "sender" {
				Check(t, RecvAll(Bounded(t), survivor.To(dead), []int{1}))
			}
			_ = ExpectEnd(t, survivor.To(dead), node.ErrUnreachable)
		})
	}
}
