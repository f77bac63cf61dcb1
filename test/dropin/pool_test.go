package dropin

import (
	"errors"
	"fmt"
	"io"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock"
	. "github.com/xensock/xensock/internal/testkit"
)

func wantIdleCheck(t *testing.T, c conn, peek bool, want string) {
	t.Helper()
	if got, err := idleCheck(c, peek); string(got)+" "+kind(err) != want {
		t.Fatalf("the idle check has found %q and %v, want %q: %v", got, err, want, status(c))
	}
}

// awaitFIN returns once the check of a net.TCPConn would see the peer's end.
func awaitFIN(t *testing.T, fd int) {
	Eventually(t, "the kernel has seen the peer's end", func() bool { return (&end{fd: fd}).shows(unix.POLLRDHUP) })
}

func eachCheck(t *testing.T, test func(t *testing.T, cfg xensock.Config, joined, peek bool)) {
	for name, peek := range map[string]bool{"peek": true, "read": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			freshAndJoined(t, func(t *testing.T, cfg xensock.Config, joined bool) { test(t, private(cfg), joined, peek) })
		})
	}
}

func TestIdleCheckNoticesUnreadBytesAndAClosedPeer(t *testing.T) {
	t.Parallel()
	eachCheck(t, func(t *testing.T, cfg xensock.Config, joined, peek bool) {
		for _, cut := range []bool{false, joined} {
			l := listen(t, private(cfg))
			c, peer := dial(t, cfg, l.Addr().String()), accept(t, l)
			fd := descriptorOf(t, c)
			if joined {
				join(t, c, peer)
			}
			wantIdleCheck(t, c, peek, " EAGAIN")
			Check(t, Second(io.WriteString(peer, "x")))
			switch {
			case !joined:
				Eventually(t, "the byte has arrived", func() bool { return (&end{fd: fd}).shows(unix.POLLIN) })
			case cut:
				endLinks(l)
				Eventually(t, "the connection is back on TCP", func() bool { return !status(c).Shared })
			}
			before := status(c).SharedBytes.Received
			wantIdleCheck(t, c, peek, "x ok")
			if peek {
				Check(t, Second(c.Read(make([]byte, 1))))
			}
			if joined && status(c).SharedBytes.Received != before+1 {
				t.Errorf("the byte has not come through shared memory: %v", status(c))
			}
			wantIdleCheck(t, c, peek, " EAGAIN")
			Check(t, peer.Close())
			awaitFIN(t, fd)
			wantIdleCheck(t, c, peek, " EOF")
		}
	})
}

func TestIdleCheckNoticesAKilledPeer(t *testing.T) {
	t.Parallel()
	eachCheck(t, func(t *testing.T, cfg xensock.Config, joined, peek bool) {
		server, address := startServer(t, cfg.Region, "listen", anyPort, "A")
		c := dial(t, cfg, address)
		fd := descriptorOf(t, c)
		ask := asker(c, "pool", "A")
		Check(t, ask())
		if joined {
			Check(t, untilShared(c, ask))
		}
		wantIdleCheck(t, c, peek, " EAGAIN")
		server.Kill()
		awaitFIN(t, fd)
		wantIdleCheck(t, c, peek, " EOF")
	})
}

// A pool checks a connection each time that it hands it out.
func TestIdleChecksLeaveAConnectionOnSharedMemory(t *testing.T) {
	t.Parallel()
	onEachBackend(t, func(t *testing.T, cfg xensock.Config) {
		c, peer := connect(t, cfg)
		round := func() error {
			if got, err := idleCheck(c, false); !errors.Is(err, syscall.EAGAIN) {
				return errors.Join(fmt.Errorf("the idle check has found %q", got), err)
			}
			return exchange(c, peer, 0)
		}
		Check(t, untilShared(c, round))
		before := status(c).TCPBytes
		for range 100 {
			Check(t, round())
		}
		if status(c).TCPBytes != before {
			t.Errorf("bytes have gone over TCP since it had carried %+v: %v", before, status(c))
		}
	})
}
