// Package memfd is the back end for processes that share a kernel and a network
// namespace. Each offer is a sealed memfd, which the peer fetches over a Unix socket.
// The kernel frees its pages with the last mapping, so a death needs no cleaning up.
package memfd

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/base/advice"
	"github.com/xensock/xensock/internal/base/bytesize"
	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/sys/forkmark"
	"github.com/xensock/xensock/internal/sys/machine"
	"github.com/xensock/xensock/internal/sys/memmap"
)

type backend struct {
	id     shm.Identity
	ram    int64           // the machine's RAM, which is the only limit
	ctx    context.Context // ends when the back end is closed
	cancel context.CancelFunc

	mu      sync.Mutex // guards the fields below, and is taken before the server's
	server  *fdServer  // nil until the first offer
	open    map[*pages]struct{}
	offered int64
}

type pages struct {
	backend *backend
	mem     []byte
	server  *fdServer // nil at the end that maps
	token   token
}

// Open returns a back end that holds no descriptor until its first offer.
func Open() (shm.Driver, error) {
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
	scope := sha256.Sum256(binary.LittleEndian.AppendUint64(boot[:], ns.Ino))
	b := &backend{
		id:   shm.Identity{Kind: shm.Local, Scope: [16]byte(scope[:16]), Domain: shm.NoDomain},
		ram:  int64(info.Totalram) * int64(info.Unit),
		open: make(map[*pages]struct{}),
	}
	b.ctx, b.cancel = context.WithCancel(context.Background())
	return b, nil
}

func (b *backend) Identity() shm.Identity { return b.id }
func (b *backend) Health() error          { return nil }
func (b *backend) Memory() shm.Memory     { return shm.Memory{} }

func (b *backend) Space() shm.Space {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.ctx.Err() != nil {
		return shm.Space{Total: b.ram}
	}
	return shm.Space{Free: b.ram - b.offered, Total: b.ram}
}

func (b *backend) Offer(peer shm.Identity, size int) (shm.Pages, shm.Ticket, error) {
	if err := shm.CheckRequest(b.id, peer, size); err != nil {
		return nil, nil, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.ctx.Err() != nil {
		return nil, nil, shm.ErrClosed
	}
	if int64(size) > b.ram-b.offered {
		return nil, nil, fmt.Errorf("%w: %s wanted, with %s of this machine's %s on offer already (use smaller rings)",
			shm.ErrNoSpace, bytesize.Format(int64(size)), bytesize.Format(b.offered), bytesize.Format(b.ram))
	}
	if b.server == nil || b.server.stopped.Load() {
		server, err := startFDServer()
		if err != nil {
			return nil, nil, err
		}
		b.server = server
	}
	fd, mem, err := createSealed(size)
	if err != nil {
		return nil, nil, err
	}
	p := &pages{backend: b, mem: mem, server: b.server}
	rand.Read(p.token[:])
	b.server.add(p.token, fd, size)
	b.open[p] = struct{}{}
	b.offered += int64(size)
	return p, slices.Concat(b.server.name[:], p.token[:]), nil
}

func (b *backend) Map(peer shm.Identity, ticket shm.Ticket, size int) (shm.Pages, error) {
	return b.MapContext(context.Background(), peer, ticket, size)
}

func (b *backend) MapContext(ctx context.Context, peer shm.Identity, ticket shm.Ticket, size int) (shm.Pages, error) {
	if err := shm.CheckRequest(b.id, peer, size); err != nil {
		return nil, err
	}
	if len(ticket) != 2*tokenSize {
		return nil, fmt.Errorf("a local ticket has %d bytes, not %d", 2*tokenSize, len(ticket))
	}
	fetchCtx, cancel := context.WithCancel(b.ctx)
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	fd, err := fetchFD(fetchCtx, token(ticket[:tokenSize]), token(ticket[tokenSize:]), size)
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	defer unix.Close(fd)

	b.mu.Lock()
	defer b.mu.Unlock()
	if b.ctx.Err() != nil {
		return nil, shm.ErrClosed
	}
	mem, err := mapSealed(fd, size)
	if err != nil {
		return nil, err
	}
	p := &pages{backend: b, mem: mem}
	b.open[p] = struct{}{}
	return p, nil
}

func (b *backend) Close() error {
	b.cancel()
	b.mu.Lock()
	defer b.mu.Unlock()
	var err error
	for p := range b.open {
		err = errors.Join(err, b.releaseLocked(p))
	}
	if b.server != nil {
		b.server.listener.Close()
		b.server.running.Wait()
	}
	return err
}

func (b *backend) releaseLocked(p *pages) error {
	if _, ok := b.open[p]; !ok {
		return nil
	}
	delete(b.open, p)
	if p.server != nil {
		p.server.withdraw(p.token)
		b.offered -= int64(len(p.mem))
	}
	return unix.Munmap(p.mem)
}

func (p *pages) Bytes() []byte { return p.mem }

func (p *pages) Close() error {
	p.backend.mu.Lock()
	defer p.backend.mu.Unlock()
	return p.backend.releaseLocked(p)
}

// createSealed returns a memfd of a fixed size, and its only writable mapping.
func createSealed(size int) (int, []byte, error) {
	fd, err := unix.MemfdCreate("xensock", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return -1, nil, memfdError("create", size, err)
	}
	forkmark.Set(fd)
	mem, err := fillAndSeal(fd, size)
	if err != nil {
		unix.Close(fd)
		return -1, nil, err
	}
	return fd, mem, nil
}

func fillAndSeal(fd, size int) ([]byte, error) {
	// Pages that are allocated now cannot fail with SIGBUS when first touched.
	if err := memmap.Allocate(fd, 0, int64(size)); err != nil {
		return nil, memfdError("allocate", size, err)
	}
	mem, err := memmap.Shared(fd, 0, size, unix.PROT_READ|unix.PROT_WRITE)
	if err != nil {
		return nil, memfdError("map", size, err)
	}
	const seals = unix.F_SEAL_SHRINK | unix.F_SEAL_GROW | unix.F_SEAL_SEAL
	_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, seals|unix.F_SEAL_FUTURE_WRITE)
	if errors.Is(err, unix.EINVAL) { // before Linux 5.1
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, seals)
	}
	if err != nil {
		return nil, errors.Join(memfdError("seal", size, err), unix.Munmap(mem))
	}
	return mem, nil
}

// mapSealed maps a peer's memfd, unless the peer could make reading it fault.
func mapSealed(fd, size int) ([]byte, error) {
	// The seal comes first: only then does the size stay what fstat says.
	seals, err := unix.FcntlInt(uintptr(fd), unix.F_GET_SEALS, 0)
	if err != nil || seals&unix.F_SEAL_SHRINK == 0 {
		return nil, errors.New("the peer offered a file that is not sealed against shrinking")
	}
	var statfs unix.Statfs_t
	if err := unix.Fstatfs(fd, &statfs); err != nil || statfs.Type != unix.TMPFS_MAGIC {
		return nil, errors.New("the peer offered a file that is not in ordinary memory")
	}
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return nil, memfdError("measure", size, err)
	}
	if st.Size != int64(size) {
		return nil, fmt.Errorf("the peer offered %d bytes, not %d", st.Size, size)
	}
	mem, err := memmap.Shared(fd, 0, size, unix.PROT_READ)
	if err != nil {
		return nil, memfdError("map", size, err)
	}
	return mem, nil
}

func memfdError(verb string, size int, err error) error {
	err = fmt.Errorf("cannot %s a memfd of %s: %w", verb, bytesize.Format(int64(size)), err)
	switch {
	case verb == "map" && errors.Is(err, unix.ENOMEM):
		// The memory is allocated already, so what is lacking is address space.
		return shm.WithCure(fmt.Errorf("%w: %w", shm.ErrNoSpace, err), memmap.LimitCure())
	case errors.Is(err, unix.ENOMEM), errors.Is(err, unix.ENOSPC):
		return fmt.Errorf("%w: %w (free some memory, or use smaller rings)", shm.ErrNoSpace, err)
	}
	return advice.Explain(err)
}
