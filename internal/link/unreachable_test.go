package link

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/xensock/xensock/modex"
)

// expectCures fails unless err has just the wanted ones of all the words.
func expectCures(t *testing.T, err error, all []string, want ...string) {
	t.Helper()
	for _, word := range all {
		if wanted := slices.Contains(want, word); strings.Contains(err.Error(), word) != wanted {
			t.Errorf("want %q: %v, in: %v", word, wanted, err)
		}
	}
}

func TestEachFailureToConnectGetsItsOwnCure(t *testing.T) {
	all := []string{"firewall", "ulimit -n", "file-max", "memory", "a route", "if_include", "if_exclude", "stopped", "has ended", "policy"}
	addr := netip.MustParseAddrPort("127.0.0.1:1")
	for _, c := range []struct {
		cause     error
		sameGuest bool
		want      []string
	}{
		{syscall.EMFILE, false, []string{"ulimit -n"}},
		{syscall.ENFILE, false, []string{"file-max"}},
		{syscall.ENOBUFS, false, []string{"memory"}},
		{syscall.ECONNREFUSED, true, []string{"has ended"}},
		{syscall.ECONNREFUSED, false, []string{"firewall", "if_include"}},
		{syscall.EHOSTUNREACH, false, []string{"firewall", "if_include"}},
		{errNoAnswer, false, []string{"firewall", "if_include"}},
		{syscall.ENETUNREACH, false, []string{"a route", "if_include"}},
		{syscall.EPERM, false, []string{"policy", "firewall"}},
		{errSilent, false, []string{"stopped"}},
		{errWrongProcess, false, []string{"if_exclude"}},
		{ErrStranger, true, []string{"has ended"}},
		{errHangsUp, false, nil},
		{opening{Oldest: 7, Newest: 7}.checkVersion(), false, nil},
	} {
		failure := dialFailure{addr, &net.OpError{Op: "dial", Err: os.NewSyscallError("connect", c.cause)}}
		err := unreachable([]dialFailure{failure, failure}, c.sameGuest)
		expectCures(t, err, all, c.want...)
		if len(c.want) > 0 && strings.Count(err.Error(), c.want[0]) != 1 {
			t.Errorf("the cure is repeated: %v", err)
		}
	}
}

func TestPeerThatListensOnlyOnLoopbackInAnotherGuest(t *testing.T) {
	a, b := newEnd(t, 0), newEnd(t, 1)
	record := b.cfg.Self
	record.Guest = modex.ID{2}
	err := sendAll(bounded(t), a.Link(record), []int{5})
	if !errors.Is(err, ErrUnreachable) {
		t.Fatal(err)
	}
	expectCures(t, err, []string{"if_include", "firewall"}, "if_include")
}

func TestMembarrierCures(t *testing.T) {
	all := []string{"seccomp", "4.14"}
	expectCures(t, explainMembarrier(syscall.EPERM), all, "seccomp")
	expectCures(t, explainMembarrier(syscall.EINVAL), all, "4.14")
	expectCures(t, explainMembarrier(syscall.ENOSYS), all, all...)
	expectCures(t, explainMembarrier(syscall.ENOMEM), all)
}

func TestSilenceNamesTheSettingThatItsUserHas(t *testing.T) {
	for name, traits := range map[string]*traits{"peer_timeout": ofRank, "PeerTimeout": ofStream} {
		l := newLink(&Config{PeerTimeout: time.Second}, traits, "the peer", true)
		l.wire.channel = polledChannel{socket: -1} // which counts as silent for ever
		l.quiet = time.Second
		l.tick()
		expectCures(t, context.Cause(l.alive), []string{"peer_timeout", "PeerTimeout"}, name)
	}
}
