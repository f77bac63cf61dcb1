package neighbour

import (
	"context"
	"io"
	"net"
	"net/netip"
	"testing"
	"time"

	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/shmtest"
)

var loopback = netip.MustParseAddr("127.0.0.1")

// refusing returns an announcer with the key 1, which no call is expected to reach.
func refusing(t *testing.T) netip.AddrPort {
	a, port, err := listenForCalls(netip.AddrPortFrom(loopback, 0), callKey{1}, func(*Call) { t.Error("a call was served") })
	Check(t, err)
	t.Cleanup(a.close)
	return netip.AddrPortFrom(loopback, port)
}

// serveOnce returns an address whose first connection goes to handle.
func serveOnce(t *testing.T, handle func(net.Conn)) netip.AddrPort {
	listener := Must(net.Listen("tcp", "127.0.0.1:0"))
	done := make(chan struct{})
	t.Cleanup(func() {
		listener.Close()
		<-done
	})
	go func() {
		defer close(done)
		conn, err := listener.Accept()
		if err == nil {
			handle(conn)
			conn.Close()
		}
	}()
	return listener.Addr().(*net.TCPAddr).AddrPort()
}

func callWith(ctx context.Context, to netip.AddrPort, key callKey) error {
	return Second(Found{route: tcpRoute{loopback, to, key}}.Call(ctx))
}

func TestCallerWithoutTheKey(t *testing.T) {
	shmtest.WantError(t, callWith(t.Context(), refusing(t), callKey{2}), ErrWrongKey)
}

func TestReflectedProof(t *testing.T) {
	mirror := serveOnce(t, func(conn net.Conn) {
		var theirs reply
		Must(conn.Write(appendWire([]byte(greeting), nonce{})))
		Must(0, readAfterGreeting(conn, &theirs))
		Must(conn.Write(appendWire(nil, theirs.Proof)))
	})
	shmtest.WantError(t, callWith(t.Context(), mirror, callKey{1}), ErrWrongKey)
}

func TestProxyFailsTheCall(t *testing.T) {
	target := refusing(t)
	proxy := serveOnce(t, func(in net.Conn) {
		out := Must(net.Dial("tcp", target.String()))
		defer out.Close()
		go func() { _, _ = io.Copy(out, in) }()
		_, _ = io.Copy(in, out) // The caller judges what it got.
	})
	shmtest.WantError(t, callWith(t.Context(), proxy, callKey{1}), ErrTranslated, proxy.String(), target.String())
}

func TestOtherServicesGetNoBytes(t *testing.T) {
	for words, want := range map[string]error{"": context.DeadlineExceeded, "220 mail is ready": errStranger, magic + "\x09": ErrVersion} {
		service := serveOnce(t, func(conn net.Conn) {
			Must(io.WriteString(conn, words))
			got, _ := io.ReadAll(conn) // It may end in a reset.
			if len(got) > 0 {
				t.Errorf("the caller sent %q", got)
			}
		})
		patience := handshakeTimeout
		if words == "" {
			patience = 100 * time.Millisecond
		}
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		shmtest.WantError(t, callWith(ctx, service, callKey{1}), want)
		cancel()
	}
}
