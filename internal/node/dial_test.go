package node

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/xensock/xensock/internal/link/handshake"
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
	all := []string{"firewall", "ulimit -n", "file-max", "memory", "a route", "if_include", "if_exclude", "has ended", "policy"}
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
		{handshake.ErrWrongProcess, false, []string{"if_exclude"}},
		{handshake.ErrStranger, true, []string{"has ended"}},
		{errHangsUp, false, nil},
		{versionError(), false, nil},
	} {
		failure := &net.OpError{Op: "dial", Err: os.NewSyscallError("connect", c.cause)}
		err := unreachable([]netip.AddrPort{addr, addr}, []error{failure, failure}, c.sameGuest)
		expectCures(t, err, all, c.want...)
		if len(c.want) > 0 && strings.Count(err.Error(), c.want[0]) != 1 {
			t.Errorf("the cure is repeated: %v", err)
		}
	}
}

func TestCandidates(t *testing.T) {
	addrs := func(hosts ...string) (list []netip.AddrPort) {
		for _, host := range hosts {
			list = append(list, netip.AddrPortFrom(netip.MustParseAddr(host), 1))
		}
		return list
	}
	self := modex.Record{Guest: modex.ID{1}, Addrs: addrs("127.0.0.1", "172.17.0.1", "198.51.100.1")}
	peer := modex.Record{Guest: modex.ID{2}, Addrs: addrs("2001:db8::2", "172.17.0.1", "203.0.113.2", "127.0.0.1", "198.51.100.2")}
	if got, want := candidates(self, peer), addrs("198.51.100.2", "203.0.113.2", "2001:db8::2"); !slices.Equal(got, want) {
		t.Errorf("another guest: %v, want %v", got, want)
	}
	peer.Guest = self.Guest
	if got := candidates(self, peer); len(got) != 5 || !got[0].Addr().IsLoopback() {
		t.Errorf("the same guest: %v", got)
	}
}

func TestOnlyAShortageIsTriedAgain(t *testing.T) {
	results := []error{syscall.EMFILE, syscall.ECONNREFUSED, nil}
	err := retryShortage(context.Background(), func() error {
		next := results[0]
		results = results[1:]
		return next
	})
	if !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("got %v", err)
	}
}

// versionError is what a handshake with a much later release gives.
func versionError() error {
	const hello = `{"oldest":7,"newest":7}`
	said := append(binary.BigEndian.AppendUint16([]byte("xensock\n"), uint16(len(hello))), hello...)
	_, err := handshake.AcceptRank(bufio.NewReadWriter(bufio.NewReader(bytes.NewReader(said)), bufio.NewWriter(io.Discard)), modex.Record{})
	return err
}
