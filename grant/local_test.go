package grant

import (
	"io/fs"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	. "github.com/xensock/xensock/internal/testkit"
)

func descriptors(t *testing.T, kind string) int {
	entries, err := os.ReadDir("/proc/self/fd")
	Check(t, err)
	n := 0
	for _, e := range entries {
		if target, _ := os.Readlink("/proc/self/fd/" + e.Name()); strings.Contains(target, kind) {
			n++
		}
	}
	return n
}

func TestLocalKeepsNoDescriptors(t *testing.T) {
	sockets := descriptors(t, "socket:")
	a, b := opened(t)(OpenLocal()), opened(t)(OpenLocal())
	if n := descriptors(t, "socket:") - sockets; n != 0 || a.Identity().Domain != NoDomain {
		t.Errorf("opening made %d sockets and domain %d", n, a.Identity().Domain)
	}
	for range 100 {
		share(t, a, b, PageSize)
	}
	offer(t, a, b, PageSize)
	if n := descriptors(t, "memfd:xensock"); n != 1 {
		t.Errorf("%d memfds are open, with one offer waiting", n)
	}
	Check(t, a.Close())
	if n := descriptors(t, "memfd:xensock") + descriptors(t, "socket:") - sockets; n != 0 {
		t.Errorf("%d descriptors are left", n)
	}
}

func TestLocalReaderCannotWrite(t *testing.T) {
	fd, mem, err := createSealed(PageSize)
	Check(t, err)
	defer unix.Close(fd)
	Check(t, unix.Munmap(mem))
	wantError(t, unix.Ftruncate(fd, 0), unix.EPERM)
	_, err = mapShared(fd, PageSize, unix.PROT_WRITE)
	wantError(t, err, unix.EPERM)
}

func TestLocalRefusesFilesThatCouldFault(t *testing.T) {
	for want, seals := range map[string]int{"not sealed": unix.F_SEAL_GROW, "offered 4096 bytes, not 8192": unix.F_SEAL_SHRINK} {
		fd, err := unix.MemfdCreate("test", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
		Check(t, err)
		Check(t, unix.Ftruncate(fd, PageSize))
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, seals)
		Check(t, err)

		b := opened(t)(OpenLocal())
		p, ticket := offer(t, b, b, PageSize)
		Check(t, p.Close())
		b.(*local).server.add(token(ticket[tokenSize:]), fd, 2*PageSize)
		_, err = b.Map(b.Identity(), ticket, 2*PageSize)
		wantError(t, err, nil, want)
	}
}

func TestLocalAcrossPIDNamespaces(t *testing.T) {
	c := startChild(t, "offer", syscall.CLONE_NEWPID)
	peer, ticket := c.offer(t, Local)
	p, err := opened(t)(OpenLocal()).Map(peer, ticket, PageSize)
	Check(t, err)
	c.kill()
	wantFilled(t, p, 9)
}

func TestLocalScopeIsOneNetworkNamespace(t *testing.T) {
	peer, _ := startChild(t, "offer", syscall.CLONE_NEWNET).offer(t, Local)
	if peer.Scope == opened(t)(OpenLocal()).Identity().Scope {
		t.Error("two network namespaces have one scope")
	}
}

func TestLocalWaitsForAStoppedOfferer(t *testing.T) {
	for name, end := range map[string]func(*testing.T, *child, Backend, <-chan error){
		"until it continues": func(t *testing.T, c *child, _ Backend, result <-chan error) {
			Check(t, c.Process.Signal(syscall.SIGCONT))
			Check(t, <-result)
		},
		"until it dies": func(t *testing.T, c *child, _ Backend, result <-chan error) {
			c.kill()
			wantError(t, <-result, nil, "has ended")
		},
		"until the back end closes": func(t *testing.T, _ *child, b Backend, result <-chan error) {
			Check(t, b.Close())
			wantError(t, <-result, fs.ErrClosed)
		},
	} {
		t.Run(name, func(t *testing.T) {
			c, b := startChild(t, "offer", 0), opened(t)(OpenLocal())
			peer, ticket := c.offer(t, Local)
			Check(t, c.Process.Signal(syscall.SIGSTOP))
			_, err := unix.Wait4(c.Process.Pid, nil, unix.WUNTRACED, nil)
			Check(t, err)
			result := make(chan error, 1)
			go func() {
				_, err := b.Map(peer, ticket, PageSize)
				result <- err
			}()
			select {
			case err := <-result:
				t.Fatalf("Map gave up: %v", err)
			case <-time.After(100 * time.Millisecond):
			}
			end(t, c, b, result)
		})
	}
}

func TestLocalServesPastSilentCallers(t *testing.T) {
	a, b := opened(t)(OpenLocal()), opened(t)(OpenLocal())
	_, ticket := offer(t, a, b, PageSize)
	sockets := descriptors(t, "socket:")
	const silent = maxCallers + 30
	for range silent {
		conn, err := net.DialUnix("unix", nil, socketAddress(token(ticket[:tokenSize])))
		Check(t, err)
		defer conn.Close()
	}
	_, err := b.Map(a.Identity(), ticket, PageSize)
	Check(t, err)
	if n := descriptors(t, "socket:") - sockets - silent; n > maxCallers {
		t.Errorf("the server keeps %d callers", n)
	}
	Check(t, a.Close())
}
