package node_test

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/xensock/xensock/internal/node"
	"github.com/xensock/xensock/internal/rank/listen"
	"github.com/xensock/xensock/internal/rank/params"
	. "github.com/xensock/xensock/internal/testkit"
	. "github.com/xensock/xensock/internal/testkit/linktest"
	"github.com/xensock/xensock/modex"
)

// timeToConnect is a short timeout within which even a busy machine makes a connection.
const timeToConnect = 2 * time.Second

func impatient(cfg *Setup) { cfg.PeerTimeout = 200 * time.Millisecond }

func addressOf(l net.Listener) netip.AddrPort { return l.Addr().(*net.TCPAddr).AddrPort() }

// recordAt describes a process in the guest of every End.
func recordAt(addrs ...netip.AddrPort) modex.Record {
	return modex.Record{Process: modex.Process{Job: 1, Rank: 1}, Guest: modex.ID{1}, Addrs: addrs}
}

// closeForGood closes a listener, and keeps its port from other tests until this one ends.
func closeForGood(t *testing.T, l net.Listener) {
	l.Close()
	reservation := listen.Reserve([]netip.AddrPort{addressOf(l)})
	// A reservation frees the ports at which it is not asked to listen.
	t.Cleanup(func() { _, _ = reservation.Listen(params.Settings{}, nil) })
}

func refusingAddress(t *testing.T) netip.AddrPort {
	l := Listen()
	closeForGood(t, l)
	return addressOf(l)
}

func setBacklog(l *net.TCPListener, calls int) error {
	var listenErr error
	err := Must(l.SyscallConn()).Control(func(fd uintptr) { listenErr = syscall.Listen(int(fd), calls) })
	return errors.Join(err, listenErr)
}

// filterInput gives an isolated test a firewall with one rule, in the table "ip f".
func filterInput(rule string) error {
	return Shell("nft 'add table ip f; add chain ip f c { type filter hook input priority 0; }; add rule ip f c " + rule + "'")
}

// deafAddress drops calls as a destroyed guest does, because its backlog is full.
func deafAddress(t *testing.T) netip.AddrPort {
	l := Listen()
	t.Cleanup(func() { l.Close() })
	Check(t, setBacklog(l, 0))
	filler := Must(net.Dial("tcp", l.Addr().String()))
	t.Cleanup(func() { filler.Close() })
	return addressOf(l)
}

func TestAProbeFindsAProcessAndMakesNoLink(t *testing.T) {
	a, b := NewEnd(t, 0, Local), NewEnd(t, 1, Local)
	record := b.Config.Self
	record.Addrs = append([]netip.AddrPort{refusingAddress(t), deafAddress(t)}, record.Addrs...)
	Check(t, a.Probe(Bounded(t), record))
	if len(a.Peers())+len(b.Peers()) > 0 {
		t.Error("the probe made a link")
	}
}

func TestAProbeSaysWhyAProcessIsGone(t *testing.T) {
	elsewhere := recordAt(refusingAddress(t))
	elsewhere.Guest = modex.ID{2}
	patient, hasty := NewEnd(t, 0), NewEnd(t, 0, impatient)
	for cause, c := range map[string]struct {
		prober End
		record modex.Record
	}{
		"connection refused":            {patient, recordAt(refusingAddress(t))},
		"another process":               {patient, recordAt(NewEnd(t, 1).Config.Self.Addrs...)},
		"no answer within peer_timeout": {hasty, recordAt(deafAddress(t))},
		"listens only at":               {hasty, elsewhere},
	} {
		ctx := Bounded(t)
		err := c.prober.Probe(ctx, c.record)
		if !errors.Is(err, node.ErrUnreachable) || !strings.Contains(err.Error(), cause) || ctx.Err() != nil {
			t.Errorf("want %q, got %v", cause, err)
		}
	}
}

func TestAProbeOutwaitsPeerTimeoutForAStoppedProcess(t *testing.T) {
	t.Parallel()
	stopped := Listen()
	defer stopped.Close()
	prober := NewEnd(t, 0, func(cfg *Setup) { cfg.PeerTimeout = timeToConnect })
	ctx, cancel := context.WithTimeout(context.Background(), 3*timeToConnect)
	defer cancel()
	err := prober.Probe(ctx, recordAt(addressOf(stopped)))
	if ctx.Err() == nil {
		t.Errorf("the probe gave up: %v", err)
	}
}

func TestAProbeLeavesAProcessThatHasCalledToItsLink(t *testing.T) {
	a, b := NewEnd(t, 0, Local), NewEnd(t, 1, Local)
	ctx := Bounded(t)
	Check(t, SendAll(ctx, b.To(a), []int{9}), b.Close(ctx), a.Probe(ctx, b.Config.Self))
}

// A firewall's rejection and the reset from a dead process's kernel give a caller the same error.
func TestAFirewallThatRejectsACallIsNotTakenForADeath(t *testing.T) {
	if !IsIsolated(t) {
		return
	}
	Check(t, Shell("ip link set lo up"))
	own, other := NewEnd(t, 0, impatient), NewEnd(t, 1)
	Check(t, filterInput("ip protocol tcp reject"))
	for want, err := range map[string]error{
		"a firewall rejects the call within peer_timeout": own.Probe(Bounded(t), other.Config.Self),
		"a firewall rejects the call (let the firewall":   SendAll(Bounded(t), own.To(other), []int{1}),
	} {
		if !errors.Is(err, node.ErrUnreachable) || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}
