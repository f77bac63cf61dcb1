package grant

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/base/bytesize"
	"github.com/xensock/xensock/internal/sys/machine"
)

// local shares a memfd per offer. The kernel frees its pages with the last
// mapping, so a death needs no cleaning up.
type local struct {
	id     Identity
	memory int64           // the machine's RAM, which is the only limit
	ctx    context.Context // ends when the back end is closed
	cancel context.CancelFunc

	mu      sync.Mutex
	server  *fdServer // nil until the first offer
	open    map[*localPages]struct{}
	offered int64
}

type localPages struct {
	backend *local
	mem     []byte
	server  *fdServer // nil at the end that maps
	token   token
}

// OpenLocal returns the back end for peers that share this kernel and network
// namespace. They may be in other PID or mount namespaces, or be other users.
func OpenLocal() (Backend, error) {
	boot, err := machine.BootID()
	if err != nil {
		return nil, err
	}
	// An abstract socket's name means something only in one network namespace.
	var ns unix.Stat_t
	if err := unix.Stat("/proc/self/ns/net", &ns); err != nil && !errors.Is(err, unix.ENOENT) {
		return nil, fmt.Errorf("cannot tell the network namespace: %w", err)
	}
	var info unix.Sysinfo_t
	if err := unix.Sysinfo(&info); err != nil {
		return nil, fmt.Errorf("cannot tell the size of memory: %w", err)
	}
	scope := digest(boot[:], binary.LittleEndian.AppendUint64(nil, ns.Ino))
	l := &local{
		id:     Identity{Kind: Local, Scope: [16]byte(scope[:16]), Domain: NoDomain},
		memory: int64(info.Totalram) * int64(info.Unit),
		open:   make(map[*localPages]struct{}),
	}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	return l, nil
}

func (l *local) Identity() Identity { return l.id }

func (l *local) Space() Space {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ctx.Err() != nil {
		return Space{Total: l.memory}
	}
	return Space{Free: l.memory - l.offered, Total: l.memory}
}

func (l *local) Offer(peer Identity, size int) (Pages, Ticket, error) {
	if err := checkRequest(l.id, peer, size); err != nil {
		return nil, nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ctx.Err() != nil {
		return nil, nil, errClosed
	}
	if int64(size) > l.memory-l.offered {
		return nil, nil, fmt.Errorf("%w: %s wanted, with %s of this machine's %s on offer already (use smaller rings)",
			ErrNoSpace, bytesize.Format(int64(size)), bytesize.Format(l.offered), bytesize.Format(l.memory))
	}
	if l.server == nil || l.server.stopped() {
		server, err := startFDServer()
		if err != nil {
			return nil, nil, err
		}
		l.server = server
	}
	fd, mem, err := createSealed(size)
	if err != nil {
		return nil, nil, err
	}
	p := &localPages{backend: l, mem: mem, server: l.server}
	rand.Read(p.token[:])
	l.server.add(p.token, fd, size)
	l.open[p] = struct{}{}
	l.offered += int64(size)
	return p, slices.Concat(l.server.name[:], p.token[:]), nil
}

func (l *local) Map(peer Identity, ticket Ticket, size int) (Pages, error) {
	return l.MapContext(context.Background(), peer, ticket, size)
}

// MapContext lets a link give up on a process that does not hand its offer over.
func (l *local) MapContext(ctx context.Context, peer Identity, ticket Ticket, size int) (Pages, error) {
	if err := checkRequest(l.id, peer, size); err != nil {
		return nil, err
	}
	if len(ticket) != 2*tokenSize {
		return nil, fmt.Errorf("a local ticket has %d bytes, not %d", 2*tokenSize, len(ticket))
	}
	asking, cancel := context.WithCancel(l.ctx)
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	fd, err := fetchFD(asking, token(ticket[:tokenSize]), token(ticket[tokenSize:]), size)
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	defer unix.Close(fd)

	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ctx.Err() != nil {
		return nil, errClosed
	}
	mem, err := mapSealed(fd, size)
	if err != nil {
		return nil, err
	}
	p := &localPages{backend: l, mem: mem}
	l.open[p] = struct{}{}
	return p, nil
}

func (l *local) Close() error {
	l.cancel()
	l.mu.Lock()
	defer l.mu.Unlock()
	var err error
	for p := range l.open {
		err = errors.Join(err, l.release(p))
	}
	if l.server != nil {
		l.server.stop()
		l.server.running.Wait()
	}
	return err
}

// release needs l.mu.
func (l *local) release(p *localPages) error {
	if _, ok := l.open[p]; !ok {
		return nil
	}
	delete(l.open, p)
	if p.server != nil {
		p.server.withdraw(p.token)
		l.offered -= int64(len(p.mem))
	}
	return unix.Munmap(p.mem)
}

func (p *localPages) Bytes() []byte { return p.mem }

func (p *localPages) Close() error {
	p.backend.mu.Lock()
	defer p.backend.mu.Unlock()
	return p.backend.release(p)
}
