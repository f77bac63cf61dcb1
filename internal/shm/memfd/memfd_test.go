package memfd

import (
	"io/fs"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/sys/memmap"
	. "github.com/xensock/xensock/internal/testkit"
	. "github.com/xensock/xensock/internal/testkit/shmtest"
)

func TestMain(m *testing.M) {
	Main(m, map[string]func([]string) error{
		"offer": func([]string) error { return OfferForEver(Open()) },
		"no files": func([]string) error {
			return SayOK(WithLimit(unix.RLIMIT_NOFILE, 0, func() error { return CheckAdvice(withheldError(), unix.EMFILE, "ulimit -n") }))
		},
		"no memory": func([]string) error {
			return SayOK(WithSpareAddresses(32<<30, func() error {
				return CheckAdvice(memfdError("map", shm.PageSize, unix.ENOMEM), unix.ENOMEM, "ulimit -v")
			}))
		},
	})
}

var _ shm.ContextMapper = (*backend)(nil)

func TestLocalContract(t *testing.T) {
	Contract(t, func(t *testing.T) (a, b shm.Backend) { return Opened(t)(Open()), Opened(t)(Open()) })
}

func TestAdviceFitsTheErrno(t *testing.T) {
	CheckCures(t, "allocate a memfd", func(err error) error { return memfdError("allocate", shm.PageSize, err) },
		map[unix.Errno]string{unix.ENOMEM: "free some memory", unix.ENOSPC: "free some memory", unix.EMFILE: "ulimit -n", unix.ENFILE: "fs.file-max"})
}

func TestExhaustedProcessIsToldSo(t *testing.T) {
	WantOK(t, "no files")
	WantOK(t, "no memory")
}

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
	a, b := Opened(t)(Open()), Opened(t)(Open())
	if n := descriptors(t, "socket:") - sockets; n != 0 || a.Identity().Domain != shm.NoDomain {
		t.Errorf("opening made %d sockets and domain %d", n, a.Identity().Domain)
	}
	for range 100 {
		SharePages(t, a, b, shm.PageSize)
	}
	Offer(t, a, b, shm.PageSize)
	if n := descriptors(t, "memfd:xensock"); n != 1 {
		t.Errorf("%d memfds are open, with one offer waiting", n)
	}
	Check(t, a.Close())
	if n := descriptors(t, "memfd:xensock") + descriptors(t, "socket:") - sockets; n != 0 {
		t.Errorf("%d descriptors are left", n)
	}
}

func TestLocalReaderCannotWrite(t *testing.T) {
	fd, mem, err := createSealed(shm.PageSize)
	Check(t, err)
	defer unix.Close(fd)
	Check(t, unix.Munmap(mem))
	WantError(t, unix.Ftruncate(fd, 0), unix.EPERM)
	_, err = memmap.Shared(fd, 0, shm.PageSize, unix.PROT_WRITE)
	WantError(t, err, unix.EPERM)
}

func TestLocalRefusesFilesThatCouldFault(t *testing.T) {
	for want, seals := range map[string]int{"not sealed": unix.F_SEAL_GROW, "offered 4096 bytes, not 8192": unix.F_SEAL_SHRINK} {
		fd, err := unix.MemfdCreate("test", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
		Check(t, err)
		Check(t, unix.Ftruncate(fd, shm.PageSize))
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, seals)
		Check(t, err)

		b := Opened(t)(Open())
		p, ticket := Offer(t, b, b, shm.PageSize)
		Check(t, p.Close())
		b.(*backend).server.add(token(ticket[tokenSize:]), fd, 2*shm.PageSize)
		_, err = b.Map(b.Identity(), ticket, 2*shm.PageSize)
		WantError(t, err, nil, want)
	}
}

func TestLocalAcrossPIDNamespaces(t *testing.T) {
	c := StartChild(t, "offer", syscall.CLONE_NEWPID)
	peer, ticket := c.Offered(t, shm.Local)
	p, err := Opened(t)(Open()).Map(peer, ticket, shm.PageSize)
	Check(t, err)
	c.Kill()
	WantFilled(t, p, 9)
}

func TestLocalScopeIsOneNetworkNamespace(t *testing.T) {
	peer, _ := StartChild(t, "offer", syscall.CLONE_NEWNET).Offered(t, shm.Local)
	if peer.Scope == Opened(t)(Open()).Identity().Scope {
		t.Error("two network namespaces have one scope")
	}
}

func TestLocalWaitsForAStoppedOfferer(t *testing.T) {
	for name, end := range map[string]func(*testing.T, *Child, shm.Backend, <-chan error){
		"until it continues": func(t *testing.T, c *Child, _ shm.Backend, result <-chan error) {
			Check(t, c.Process.Signal(syscall.SIGCONT))
			Check(t, <-result)
		},
		"until it dies": func(t *testing.T, c *Child, _ shm.Backend, result <-chan error) {
			c.Kill()
			WantError(t, <-result, nil, "has ended")
		},
		"until the back end closes": func(t *testing.T, _ *Child, b shm.Backend, result <-chan error) {
			Check(t, b.Close())
			WantError(t, <-result, fs.ErrClosed)
		},
	} {
		t.Run(name, func(t *testing.T) {
			c, b := StartChild(t, "offer", 0), Opened(t)(Open())
			peer, ticket := c.Offered(t, shm.Local)
			Check(t, c.Process.Signal(syscall.SIGSTOP))
			_, err := unix.Wait4(c.Process.Pid, nil, unix.WUNTRACED, nil)
			Check(t, err)
			result := make(chan error, 1)
			go func() {
				_, err := b.Map(peer, ticket, shm.PageSize)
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
	a, b := Opened(t)(Open()), Opened(t)(Open())
	_, ticket := Offer(t, a, b, shm.PageSize)
	sockets := descriptors(t, "socket:")
	const silent = maxClients + 30
	for range silent {
		conn, err := net.DialUnix("unix", nil, socketAddress(token(ticket[:tokenSize])))
		Check(t, err)
		defer conn.Close()
	}
	_, err := b.Map(a.Identity(), ticket, shm.PageSize)
	Check(t, err)
	if n := descriptors(t, "socket:") - sockets - silent; n > maxClients {
		t.Errorf("the server keeps %d callers", n)
	}
	Check(t, a.Close())
}

// The ticket's first half names a socket. It stays, so that no other is called.
func FuzzLocalTicket(f *testing.F) {
	FuzzTicket(f, Opened(f)(Open()), Opened(f)(Open()), 2*tokenSize, tokenSize)
}
