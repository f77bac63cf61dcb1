package dropin

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock"
	"github.com/xensock/xensock/grant"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/shmtest"
)

// parts are what the test binary can play in another process.
var parts = map[string]func(args []string) error{}

func TestMain(m *testing.M) {
	ParallelByDefault(24)
	shmtest.Main(m, parts)
}

const (
	// patience is how long anything may take before it counts as stuck.
	patience = time.Minute
	anyPort  = "127.0.0.1:0"
)

// A conn is what net.TCPConn and xensock.Conn have in common.
type conn interface {
	net.Conn
	syscall.Conn
	io.ReaderFrom
	io.WriterTo
	CloseRead() error
	CloseWrite() error
	SetLinger(seconds int) error
	File() (*os.File, error)
}

func status(c net.Conn) xensock.Status { return c.(*xensock.Conn).Status() }

// configFor allows only a region, or only the local back end if region is empty.
func configFor(region string) xensock.Config {
	if region == "" {
		return xensock.Config{Backends: []grant.Kind{grant.Local}}
	}
	return xensock.Config{Backends: []grant.Kind{grant.Region}, Region: region}
}

// onEachBackend runs a test in parallel on the local back end, and on a region of its own.
func onEachBackend(t *testing.T, test func(*testing.T, xensock.Config)) {
	t.Run("local", func(t *testing.T) {
		t.Parallel()
		test(t, configFor(""))
	})
	t.Run("region", func(t *testing.T) {
		t.Parallel()
		test(t, configFor(RegionFile(t, 32<<20)))
	})
}

var privateConfigs atomic.Int64

// private returns a Config that equals no other, so that its connections have a link of their own.
func private(cfg xensock.Config) xensock.Config {
	cfg.HandshakeTimeout = patience + time.Duration(privateConfigs.Add(1))
	return cfg
}

func listen(t *testing.T, cfg xensock.Config) net.Listener {
	t.Helper()
	l, err := (&xensock.ListenConfig{Config: cfg}).Listen(context.Background(), "tcp", anyPort)
	Check(t, err)
	t.Cleanup(func() { l.Close() })
	return l
}

func listenPlain(t *testing.T) net.Listener {
	t.Helper()
	var plain net.ListenConfig
	plain.SetMultipathTCP(false)
	l, err := plain.Listen(context.Background(), "tcp", anyPort)
	Check(t, err)
	t.Cleanup(func() { l.Close() })
	return l
}

// keep closes a new connection when the test ends, or sooner if the test is stuck.
func keep(t *testing.T, c net.Conn, err error) conn {
	t.Helper()
	Check(t, err)
	stuck := time.AfterFunc(3*patience, func() { c.Close() })
	t.Cleanup(func() {
		stuck.Stop()
		c.Close()
	})
	return c.(conn)
}

func dial(t *testing.T, cfg xensock.Config, address string) conn {
	t.Helper()
	c, err := (&xensock.Dialer{Config: cfg}).Dial("tcp", address)
	return keep(t, c, err)
}

func dialPlain(t *testing.T, address string) conn {
	t.Helper()
	c, err := net.Dial("tcp", address)
	return keep(t, c, err)
}

func accept(t *testing.T, l net.Listener) conn {
	t.Helper()
	Check(t, l.(interface{ SetDeadline(time.Time) error }).SetDeadline(time.Now().Add(patience)))
	c, err := l.Accept()
	return keep(t, c, err)
}

func connect(t *testing.T, cfg xensock.Config) (dialled, accepted conn) {
	t.Helper()
	l := listen(t, cfg)
	return dial(t, cfg, l.Addr().String()), accept(t, l)
}

func portOf(addr net.Addr) int { return addr.(*net.TCPAddr).Port }

// Every stream is a part of one endless random text, which repeats after textPeriod bytes.
const (
	textPeriod   = 1<<20 + 7
	longestPiece = 1 << 20
)

var endlessText = func() []byte {
	period := make([]byte, textPeriod)
	Must(rand.NewChaCha8([32]byte{}).Read(period))
	return append(period, period[:longestPiece]...)
}()

// text returns n bytes of it, up to longestPiece, which must not be changed.
func text(offset, n int) []byte { return endlessText[offset%textPeriod:][:n:n] }

func checkText(offset int, got []byte) error {
	if !bytes.Equal(got, text(offset, len(got))) {
		return fmt.Errorf("the %d bytes at offset %d are wrong", len(got), offset)
	}
	return nil
}

func sendText(w io.Writer, offset, n int) error {
	for end := offset + n; offset < end; offset += longestPiece {
		if _, err := w.Write(text(offset, min(end-offset, longestPiece))); err != nil {
			return err
		}
	}
	return nil
}

func receiveText(r io.Reader, offset, n int) error {
	buffer := make([]byte, min(n, 64<<10))
	for end := offset + n; offset < end; offset += len(buffer) {
		buffer = buffer[:min(len(buffer), end-offset)]
		if got, err := io.ReadFull(r, buffer); err != nil {
			return fmt.Errorf("with %d bytes to come: %w", end-offset-got, err)
		}
		if err := checkText(offset, buffer); err != nil {
			return err
		}
	}
	return nil
}

func wantEOF(r io.Reader) error {
	if n, err := r.Read(make([]byte, 100)); n != 0 || !errors.Is(err, io.EOF) {
		return fmt.Errorf("got %d bytes and %v, want the end of the stream", n, err) //nolint:errorlint // it may be nil
	}
	return nil
}

// exchange sends a few bytes each way.
func exchange(a, b net.Conn, offset int) error {
	if err := errors.Join(sendText(a, offset, 20), sendText(b, offset+20, 20)); err != nil {
		return err
	}
	return errors.Join(receiveText(b, offset, 20), receiveText(a, offset+20, 20))
}

// untilShared repeats a round of traffic until all of one has gone through shared memory.
func untilShared(c net.Conn, round func() error) error {
	for start := time.Now(); time.Since(start) < patience; time.Sleep(time.Millisecond) {
		before := status(c)
		if err := round(); err != nil {
			return err
		}
		if after := status(c); after.TCPBytes == before.TCPBytes && after.SharedBytes != before.SharedBytes {
			return nil
		}
	}
	return fmt.Errorf("the connection has not reached shared memory: %v", status(c))
}

// join keeps a connection busy until both directions use shared memory.
func join(t *testing.T, a, b net.Conn) {
	t.Helper()
	Check(t, untilShared(a, func() error { return exchange(a, b, 0) }))
}

// kind names an error by what a program could tell from it.
func kind(err error) string {
	var errno syscall.Errno
	switch {
	case err == nil:
		return "ok"
	case err == io.EOF: //nolint:errorlint // it must not be wrapped
		return "EOF"
	case errors.Is(err, net.ErrClosed):
		return "closed"
	case os.IsTimeout(err) && errors.Is(err, os.ErrDeadlineExceeded):
		return "timeout"
	case errors.As(err, &errno):
		return unix.ErrnoName(errno)
	}
	return err.Error()
}

// idleCheck is a pool's look at a connection, which never waits. The driver for MySQL reads
// a byte, and go-redis peeks at it.
func idleCheck(c syscall.Conn, peek bool) (got []byte, err error) {
	raw, err := c.SyscallConn()
	if err != nil {
		return nil, err
	}
	var buffer [1]byte
	var n int
	rawErr := raw.Read(func(fd uintptr) bool {
		if peek {
			n, _, err = syscall.Recvfrom(int(fd), buffer[:], syscall.MSG_PEEK|syscall.MSG_DONTWAIT)
		} else {
			n, err = syscall.Read(int(fd), buffer[:])
		}
		return true
	})
	switch {
	case rawErr != nil:
		return nil, rawErr
	case err != nil:
		return nil, err
	case n == 0:
		return nil, io.EOF
	}
	return buffer[:], nil
}

// descriptors returns those of this process for which matches is true.
func descriptors(matches func(fd int) bool) (found []int) {
	for _, entry := range Must(os.ReadDir("/proc/self/fd")) {
		if fd := Must(strconv.Atoi(entry.Name())); matches(fd) {
			found = append(found, fd)
		}
	}
	return found
}

// cardSocket is the name of the Unix socket on which a port's listener shows its card.
func cardSocket(port, slot int) string { return fmt.Sprintf("@xensock-neighbour-%d-%d", port, slot) }

// cutLinks breaks the streams of the links that were opened to a listener of this process, and
// counts them. The links get new ones.
func cutLinks(l net.Listener) int {
	return harmLinks(l, func(fd int) error { return unix.Shutdown(fd, unix.SHUT_RDWR) })
}

// endLinks ends those links, with a byte that their protocol does not have.
func endLinks(l net.Listener) int {
	return harmLinks(l, func(fd int) error { return Second(unix.Write(fd, []byte{0xff})) })
}

func harmLinks(l net.Listener, harm func(fd int) error) (harmed int) {
	isLink := func(fd int) bool {
		own, _ := unix.Getsockname(fd)
		name, ok := own.(*unix.SockaddrUnix)
		_, unconnected := unix.Getpeername(fd)
		return ok && unconnected == nil && strings.HasPrefix(name.Name, strings.TrimSuffix(cardSocket(portOf(l.Addr()), 0), "0"))
	}
	for _, fd := range descriptors(isLink) {
		// The number may be another socket's by now, but that of a copy cannot change hands.
		copied, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			continue
		}
		if isLink(copied) && harm(copied) == nil {
			harmed++
		}
		unix.Close(copied)
	}
	return harmed
}
