package socket

import (
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	. "github.com/xensock/xensock/internal/testkit"
)

// cutLinkTo breaks the stream of this process's link to a listener on this machine.
func cutLinkTo(t *testing.T, address string) {
	cut := 0
	for _, entry := range Must(os.ReadDir("/proc/self/fd")) {
		// The number may be another socket's by now, but that of a copy cannot change hands.
		fd, err := unix.FcntlInt(uintptr(Must(strconv.Atoi(entry.Name()))), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			continue
		}
		peer, _ := unix.Getpeername(fd)
		name, ok := peer.(*unix.SockaddrUnix)
		if ok && strings.HasPrefix(name.Name, linkName(address)) && unix.Shutdown(fd, unix.SHUT_RDWR) == nil {
			cut++
		}
		unix.Close(fd)
	}
	if cut == 0 {
		t.Fatal("found no link to cut")
	}
}

// The stop outlasts the time for which a link waits for a new stream.
func TestAPeerThatIsStoppedWhileItsLinkIsCut(t *testing.T) {
	onTCPNetworks(t, func(t *testing.T, w world) {
		if inGuest() {
			return
		}
		p := w.start(t, order{Role: echo})
		c := w.dial(t, p.address)
		Check(t, ping(c, 1))
		p.signal(syscall.SIGSTOP)
		cutLinkTo(t, p.address)
		echoed := make(chan error)
		go func() { echoed <- ping(c, 100_000) }()
		time.Sleep(8 * time.Second)
		p.signal(syscall.SIGCONT)
		Check(t, <-echoed)
		join(t, c)
		if w.fixed() {
			Check(t, w.checkPath(c))
		}
	})
}

// Such a death sends nothing on the connection, whose FIN has come already.
func TestAWriterNoticesADeathAfterCloseWrite(t *testing.T) {
	onTCPNetworks(t, func(t *testing.T, w world) {
		p := w.start(t, order{Role: shutStay})
		c := w.dial(t, p.address)
		w.expectDeath(t, Second(c.Read(make([]byte, 1))))
		Check(t, Second(c.Write([]byte{1})), w.checkPath(c))
		p.signal(syscall.SIGKILL)
		expectBroken(t, Second(c.Write(pattern(16<<20))))
	})
}
