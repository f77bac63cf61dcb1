package virt

import (
	"context"
	"errors"
	"fmt"
	"hash/crc64"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/digitalocean/go-libvirt"
	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/base/advice"
	"github.com/xensock/xensock/internal/base/syncx"
)

// claim keeps other drains, resumptions and migrations off a domain. One that
// gave up would otherwise end the drain that another relies on.
func (h *Host) claim(name string, o Options) (d *domain, release func(), err error) {
	domains, err := h.lookUp([]string{name})
	if err != nil {
		return nil, nil, err
	}
	ref := domains[0].ref
	if release, err = o.Store.lockDomain(ref, o.DryRun); err != nil {
		return nil, nil, err
	}
	if d, err = h.describe(ref); err == nil {
		err = h.checkIdle(d)
	}
	if err != nil {
		release()
		return nil, nil, err
	}
	return d, release, nil
}

func (h *Host) checkIdle(d *domain) error {
	if d.live == nil {
		return nil
	}
	if moving, err := h.moving(d.ref); err != nil {
		return explainJobQuery(d.ref.Name, err)
	} else if moving {
		return fmt.Errorf("%s is being migrated or saved (wait for that, or end it with virsh domjobabort)", d.ref.Name)
	}
	return nil
}

// explainJobQuery knows how libvirt refuses to describe the job of a guest that is arriving.
func explainJobQuery(name string, err error) error {
	err = fmt.Errorf("cannot tell whether %s is being migrated: %w", name, err)
	var refusal libvirt.Error
	if !errors.As(err, &refusal) {
		return err
	}
	switch libvirt.ErrorNumber(refusal.Code) {
	case libvirt.ErrOperationUnsupported, libvirt.ErrOperationTimeout:
		return fmt.Errorf("%w (run this again once it has arrived)", err)
	default:
		return err
	}
}

// moving reports whether libvirt has a job under way that may take the guest elsewhere.
func (h *Host) moving(ref libvirt.Domain) (bool, error) {
	kind, stats, err := h.rpc.DomainGetJobStats(ref, 0)
	isBackup := func(p libvirt.TypedParam) bool {
		return p.Field == libvirt.DomainJobOperationStr && p.Value.I == int32(libvirt.DomainJobOperationStrBackup)
	}
	return libvirt.DomainJobType(kind) != libvirt.DomainJobNone && !slices.ContainsFunc(stats, isBackup), err
}

// lockDomain locks one byte of an empty file, so that no domain leaves a file behind.
func (s Store) lockDomain(ref libvirt.Domain, dryRun bool) (unlock func(), err error) {
	if dryRun {
		return func() {}, nil
	}
	file, err := s.open("domains.lock", os.O_RDWR|os.O_CREATE)
	if err != nil {
		return nil, err
	}
	at := crc64.Checksum(ref.UUID[:], crc64.MakeTable(crc64.ECMA)) >> 2
	if err := unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK, Start: int64(at), Len: 1}); err != nil {
		file.Close()
		if !errors.Is(err, unix.EWOULDBLOCK) {
			return nil, explainLock(s, err)
		}
		return nil, fmt.Errorf("another xsctl is draining, resuming or migrating %s: %w (run this again when it has finished)", ref.Name, err)
	}
	return func() { file.Close() }, nil
}

// lock keeps two commands from changing regions at once. A dry run takes no
// lock, so that it creates no directory.
func (s Store) lock(dryRun bool) (unlock func(), err error) {
	if dryRun {
		return func() {}, nil
	}
	dir, err := s.open(".", os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		dir.Close()
		if !errors.Is(err, unix.EWOULDBLOCK) {
			return nil, explainLock(s, err)
		}
		return nil, fmt.Errorf("another xsctl is changing the regions in %s: %w (run this again when it has finished)", s, err)
	}
	return func() { dir.Close() }, nil
}

// explainLock is for a lock that has failed although nobody holds it.
func explainLock(s Store, err error) error {
	err = fmt.Errorf("cannot lock %s: %w", s, err)
	return advice.For(err, "choose a --state-dir on a local file system", unix.ENOLCK, unix.EOPNOTSUPP, unix.EBADF)
}

// awaitLock is for migrations, of which several may be under way at once.
func (s Store) awaitLock(ctx context.Context, o Options) (unlock func(), err error) {
	ctx, cancel := context.WithTimeout(ctx, max(o.Timeout, time.Minute))
	defer cancel()
	for {
		if unlock, err = s.lock(o.DryRun); !errors.Is(err, unix.EWOULDBLOCK) {
			return unlock, err
		}
		if !syncx.Sleep(ctx, pollEvery) {
			return nil, err
		}
	}
}

func (s Store) open(name string, flags int) (*os.File, error) {
	if err := os.MkdirAll(string(s), 0o700); err != nil {
		return nil, fmt.Errorf("cannot keep records: %w (choose another --state-dir)", err)
	}
	return os.OpenFile(filepath.Join(string(s), name), flags, 0o600)
}
