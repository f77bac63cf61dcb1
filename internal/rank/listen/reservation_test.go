package listen

import (
	"errors"
	"net"
	"net/netip"
	"syscall"
	"testing"

	"github.com/xensock/xensock/internal/rank/params"
	. "github.com/xensock/xensock/internal/testkit"
)

func TestReservedPortRefusesCallsAndComesBack(t *testing.T) {
	ips := []netip.Addr{netip.MustParseAddr("127.0.0.1")}
	first := Must(On(params.Settings{}, ips))[0]
	addr := first.Addr().(*net.TCPAddr).AddrPort()
	// The end that closes first keeps the port in TIME_WAIT.
	caller := Must(net.Dial("tcp", addr.String()))
	Check(t, Must(first.Accept()).Close(), caller.Close(), first.Close())

	reservation := Reserve([]netip.AddrPort{addr})
	if _, err := net.Dial("tcp", addr.String()); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("a call to the reserved port gives %v", err)
	}
	if _, err := onPort(addr); !errors.Is(err, syscall.EADDRINUSE) {
		t.Errorf("another listener on the reserved port gets %v", err)
	}
	second := Must(reservation.Listen(params.Settings{}, ips))[0]
	defer second.Close()
	if second.Addr().String() != addr.String() {
		t.Errorf("it listens at %v, want %v", second.Addr(), addr)
	}

	// The port is taken now, so a second use of the reservation has to find another.
	third := Must(reservation.Listen(params.Settings{}, ips))[0]
	Check(t, third.Close())
}
