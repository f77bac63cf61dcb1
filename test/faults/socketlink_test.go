package faults

import (
	"slices"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"

	. "github.com/xensock/xensock/internal/testkit"
)

// reconnection lists the steps by which the link between two sockets' processes gets a new stream.
var reconnection = []string{"before-resume", "after-resume", "before-resumed", "after-resumed"}

func init() {
	// The listener kept a stream whose hello had vanished.
	regressions = append(regressions, "link-silence/socket-apart/dialer/join/before-open")
}

// layCable joins the network namespaces of two ends that are Apart.
func layCable(t *testing.T, a, b *process) {
	cable := netlink.NewVeth(netlink.NewLinkAttrs())
	cable.Name, cable.Namespace = Cable, netlink.NsPid(a.cmd.Process.Pid)
	cable.PeerName, cable.PeerNamespace = Cable, netlink.NsPid(b.cmd.Process.Pid)
	Check(t, netlink.LinkAdd(cable))
}

// planLinkCuts returns the trials that cut only the link, the slowest first.
func planLinkCuts(points []trial) (trials []trial) {
	for _, fault := range []Fault{LinkSilence, LinkReset, LinkFIN} {
		for _, tr := range points {
			tr.fault = fault
			// A Unix socket loses nothing in silence.
			if !tr.hasLink() || fault == LinkSilence && !tr.Apart {
				continue
			}
			trials = append(trials, tr)
			if fault != LinkReset || !tr.mustResume() {
				continue
			}
			for _, tr.again = range reconnection {
				trials = append(trials, tr)
			}
		}
	}
	return trials
}

// hasLink reports whether two sockets' processes have a link at the trial's step.
func (tr trial) hasLink() bool {
	if !tr.Joins() || tr.Backend == 0 {
		return false
	}
	_, message, _ := strings.Cut(strings.TrimSuffix(tr.at.Name, "2"), "-")
	switch tr.at.Stage {
	case Handshake:
		return slices.Contains([]string{"open", "claim", "answer", "terms", "offer", "verdict"}, message)
	case Transfer:
		return tr.Strict
	}
	return true
}

// mustResume reports whether the conversation cannot go on unless the link gets a new stream,
// or ends. Both ends have a lane then, so it has no reason to end. Once an end's offer has gone,
// the other's verdict may overtake the cut, and the conversation then needs no more messages.
func (tr trial) mustResume() bool {
	offered := tr.at.Name == "after-offer" || strings.HasSuffix(tr.at.Name, "verdict")
	return tr.at.Stage == Growth && !offered && !strings.HasSuffix(tr.at.Name, "grow")
}

// cutLink does not tell the ends that anything is broken, so they wait for every change of path.
func (tr trial) cutLink(t *testing.T, victim, other *process) {
	victim.cue(Cue{Cut: tr.fault})
	sockets := victim.await(Severed).Sockets
	if tr.fault == LinkSilence {
		other.cue(Cue{Cut: tr.fault})
		other.await(Severed)
	}
	// A drain ends the link, and so may the other end's close.
	if sockets == 0 && tr.at.Stage != Drain && tr.at.Stage != Close {
		t.Fatal("there was no link to cut")
	}
	victim.cue(Cue{Proceed: true})
}

func (tr trial) judgeLinkCut(t *testing.T, r result) {
	if _, ofLink := tr.fault.OfLink(); !ofLink || tr.Ranks() || !tr.mustResume() {
		return
	}
	if r.victim.Resumed+r.other.Resumed == 0 {
		t.Error("the link was never resumed")
	}
	if tr.again != "" && !r.victim.CutAgain && !r.other.CutAgain {
		t.Errorf("the step %s never came", tr.again)
	}
}
