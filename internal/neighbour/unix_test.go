package neighbour

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/shmtest"
)

func TestListenersThatShareAPort(t *testing.T) {
	isolated(t, func() {
		view := newView(t, "")
		defer noLeaks(t)()
		for owner, addr := range []string{"[::]:80", "0.0.0.0:80", "127.0.0.1:80", "[::ffff:127.0.0.1]:80", "127.0.0.2:80", "[::]:81"} {
			defer announce(t, view, byte(owner), addr).Close()
		}
		wantOwners(t, find(t, view, "127.0.0.1", "127.0.0.1:80"), 2, 3, 1, 0)
		wantOwners(t, find(t, view, "::ffff:127.0.0.1", "[::ffff:127.0.0.2]:80"), 4, 1, 0)
		wantOwners(t, find(t, view, "::1", "[::1]:80"), 0)
		wantOwners(t, find(t, view, "127.0.0.1", "127.0.0.1:82"))
		wantCall(t, find(t, view, "::1", "[::1]:81")[0], "user 0")
	})
}

func TestCallsOutliveTheAnnouncement(t *testing.T) {
	isolated(t, func() {
		view := newView(t, "")
		calls := make(chan *Call, 2)
		a := Announce(view, Listing{Addr: at("127.0.0.1:80")}, 0, func(call *Call) { calls <- call })
		found := find(t, view, "127.0.0.1", "127.0.0.1:80")[0]
		ctx, cancel := context.WithCancel(t.Context())
		mine := Must(found.Call(ctx))
		cancel()
		theirs := <-calls
		a.Close()
		Check(t, Second(mine.Conn.Write([]byte{1})), Second(io.ReadFull(theirs.Conn, []byte{0})))
		if len(calls) > 0 {
			t.Error("a search became a call")
		}
		shmtest.WantError(t, Second(found.Call(t.Context())), syscall.ECONNREFUSED)
		announce(t, view, 2, "127.0.0.1:80")
		shmtest.WantError(t, Second(found.Call(t.Context())), errReplaced)
	})
}

// squat takes a slot of port 80, and says the same to everyone.
func squat(t *testing.T, s slot, words string) {
	listener := Must(net.Listen("unix", socketName(80, s)))
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			_, _ = io.WriteString(conn, words) // The finder may have gone.
			conn.Close()
		}
	}()
}

// squatSilently takes a slot of port 80 with a socket whose backlog holds one connection.
func squatSilently(t *testing.T, s slot) {
	fd := Must(unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0))
	t.Cleanup(func() { unix.Close(fd) })
	Check(t, unix.Bind(fd, &unix.SockaddrUnix{Name: socketName(80, s)}), unix.Listen(fd, 0))
}

func TestSquatters(t *testing.T) {
	isolated(t, func() {
		view := newView(t, "")
		search := func(ctx context.Context) error {
			return Second(Find(ctx, view, at("127.0.0.1:1"), at("127.0.0.1:80"), Search{}))
		}
		squat(t, 0, "HTTP/1.1 400 Bad Request")
		squat(t, 1, greeting+"short")
		Check(t, search(t.Context()))
		squat(t, 2, magic+"\x01")
		shmtest.WantError(t, search(t.Context()), ErrVersion, "calls have version 1", "have version 2", "same release")

		squatSilently(t, 3)
		squatSilently(t, 4)
		hurried, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		defer cancel()
		shmtest.WantError(t, search(hurried), context.DeadlineExceeded)
		shmtest.WantError(t, search(t.Context()), errSilent)

		announce(t, view, 1, "127.0.0.1:80")
		began := time.Now()
		wantOwners(t, find(t, view, "127.0.0.1", "127.0.0.1:80"), 1)
		if time.Since(began) >= 2*unixPatience {
			t.Errorf("two silent sockets cost %v", time.Since(began))
		}
	})
}

func TestAllSlotsTaken(t *testing.T) {
	isolated(t, func() {
		view := newView(t, "")
		var squatters []net.Listener
		for s := range maxSlots {
			squatters = append(squatters, Must(net.Listen("unix", socketName(80, s))))
		}
		a := Announce(view, Listing{Addr: at("127.0.0.1:80")}, 0, describe)
		defer a.Close()
		shmtest.WantError(t, a.Trouble(), nil, "all 256 Unix sockets", "ss -xlp")
		for _, squatter := range squatters {
			squatter.Close()
		}
		Eventually(t, "it has a slot", func() bool { return a.Trouble() == nil })
		wantOwners(t, find(t, view, "127.0.0.1", "127.0.0.1:80"), 0)
	})
}

func TestRollingRestartLeavesNoListenerHidden(t *testing.T) {
	isolated(t, func() {
		view := newView(t, "")
		var old []*Announcement
		for range 2 * slotGap {
			old = append(old, announce(t, view, 1, "127.0.0.1:80"))
		}
		announce(t, view, 2, "127.0.0.1:80")
		all := find(t, view, "127.0.0.1", "127.0.0.1:80")
		wantOwners(t, all[len(old):], 2)
		for _, a := range old {
			a.Close()
		}
		wantOwners(t, Must(Find(t.Context(), view, at("127.0.0.1:1"), at("127.0.0.1:80"), Search{Thorough: true})), 2)
		Eventually(t, "it has moved to a low slot", func() bool { return len(find(t, view, "127.0.0.1", "127.0.0.1:80")) == 1 })
	})
}

func TestStoppedProcess(t *testing.T) {
	isolated(t, func() {
		view := newView(t, "")
		a, process := startActor(t, RegionFile(t, 1<<20), 0)
		a.do("announce 127.0.0.1:80")
		found := find(t, view, "127.0.0.1", "127.0.0.1:80")[0]
		Check(t, process.Signal(syscall.SIGSTOP), Second(unix.Wait4(process.Pid, nil, unix.WUNTRACED, nil)))
		shmtest.WantError(t, Second(found.Call(t.Context())), os.ErrDeadlineExceeded, errSilent.Error())
		Check(t, process.Signal(syscall.SIGCONT))
		wantCall(t, found, "user 0")
	})
}

func TestSilentCallersAreBounded(t *testing.T) {
	isolated(t, func() {
		view := newView(t, "")
		defer noLeaks(t)()
		defer announce(t, view, 1, "127.0.0.1:80").Close()
		before := descriptors()
		const silent = maxHandshakes + 20
		for range silent {
			defer Must(net.Dial("unix", socketName(80, 0))).Close()
		}
		wantCall(t, find(t, view, "127.0.0.1", "127.0.0.1:80")[0], "user 0")
		Eventually(t, "the oldest are evicted", func() bool { return descriptors() <= before+silent+maxHandshakes })
	})
}

func TestLocality(t *testing.T) {
	isolated(t, func() {
		shell(t, `ip link add near type veth peer name far; ip link set near up; ip link set far up
			ip addr add 10.9.0.1/24 dev near; ip addr add 10.9.0.5/24 dev near
			ip addr add fd09::1/64 dev near nodad; ip addr add fe80::1/64 dev near nodad`)
		for text, want := range map[string]bool{
			"10.9.0.1": true, "10.9.0.5": true, "10.9.0.2": false, "fd09::1": true, "fd09::2": false, "fe80::1%near": true, "fe80::2%near": false,
		} {
			addr := netip.MustParseAddr(text)
			Eventually(t, "the kernel has placed "+text, func() bool {
				routed, routeErr := hasLocalRoute(addr)
				bound, bindErr := canBind(addr)
				return routed == want && bound == want && errors.Join(routeErr, bindErr) == nil
			})
		}
	})
}
