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

// lockIdleDomain describes a domain that libvirt is not migrating or saving, and keeps other
// drains, resumptions and migrations off it until release. One of those that gave up would
// otherwise end the drain that another relies on.
func (h *Host) lockIdleDomain(name string, o Options) (d *domain, release func(), err error) {
	domains, err := h.lookUp([]string{name})
	if err != nil {
		return nil, nil, err
	}
	ref := domains[0].ref
	if release, err = o.Store.lockDomain(ref, o.DryRun); err != nil {
		return nil, nil, err
	}
	if d, err = h.describeIdle(ref); err != nil {
		release()
		return nil, nil, err
	}
	return d, release, nil
}

// describeIdle is describe, but refuses a domain that libvirt is migrating or saving.
func (h *Host) describeIdle(ref libvirt.Domain) (*domain, error) {
	d, err := h.describe(ref)
	if err != nil || d.live == nil {
		return d, err
	}
	kind, stats, err := h.rpc.DomainGetJobStats(ref, 0)
	if err != nil {
		return nil, explainJobQuery(ref.Name, err)
	}
	// Any job but a backup may take the guest elsewhere.
	isBackup := func(p libvirt.TypedParam) bool {
		return p.Field == libvirt.DomainJobOperationStr && p.Value.I == int32(libvirt.DomainJobOperationStrBackup)
	}
	if libvirt.DomainJobType(kind) != libvirt.DomainJobNone && !slices.ContainsFunc(stats, isBackup) {
		return nil, fmt.Errorf("%s is being migrated or saved (wait for that, or end it with virsh domjobabort)", ref.Name)
	}
	return d, nil
}

// explainJobQuery adds a cure to the errors with which libvirt refuses to describe the
// job of a guest that is still arriving.
func explainJobQuery(name string, err error) error {
	err = fmt.Errorf("cannot tell whether %s is being migrated: %w", name, err)
	refusal, _ := errors.AsType[libvirt.Error](err)
	if code := libvirt.ErrorNumber(refusal.Code); code == libvirt.ErrOperationUnsupported || code == libvirt.ErrOperationTimeout {
		return fmt.Errorf("%w (run this again once it has arrived)", err)
	}
	return err
}

// lockDomain locks one byte of an empty file, so that no domain leaves a file behind.
func (s Store) lockDomain(ref libvirt.Domain, dryRun bool) (unlock func(), err error) {
	at := crc64.Checksum(ref.UUID[:], crc64.MakeTable(crc64.ECMA)) >> 2
	return s.lockByte(int64(at), dryRun, "draining, resuming or migrating "+ref.Name)
}

// lockResizing keeps Sweep away from the files of a resize that is under way. Whoever needs
// other locks too takes this one first.
func (s Store) lockResizing(dryRun bool) (unlock func(), err error) {
	return s.lockByte(0, dryRun, "resizing a region in "+string(s))
}

func (s Store) lockByte(at int64, dryRun bool, doing string) (unlock func(), err error) {
	return s.tryLock("domains.lock", os.O_RDWR|os.O_CREATE, dryRun, doing, func(fd uintptr) error {
		return unix.FcntlFlock(fd, unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK, Start: at, Len: 1})
	})
}

// lock keeps two commands from changing regions at once. Whoever needs a domain's lock
// too takes that first.
func (s Store) lock(dryRun bool) (unlock func(), err error) {
	return s.tryLock(".", os.O_RDONLY, dryRun, "changing the regions in "+string(s), func(fd uintptr) error {
		return unix.Flock(int(fd), unix.LOCK_EX|unix.LOCK_NB)
	})
}

// tryLock opens a file of the store and locks it, without waiting. doing is what another
// holder must be doing. A dry run takes no lock, so that it creates no directory.
func (s Store) tryLock(name string, flags int, dryRun bool, doing string, lock func(fd uintptr) error) (unlock func(), err error) {
	if s == "" {
		return nil, errors.New("--state-dir is empty (name a directory, or leave the flag out)")
	}
	if dryRun {
		return func() {}, nil
	}
	if err := os.MkdirAll(string(s), 0o700); err != nil {
		return nil, fmt.Errorf("cannot keep records: %w (choose another --state-dir)", err)
	}
	file, err := os.OpenFile(filepath.Join(string(s), name), flags, 0o600)
	if err != nil {
		return nil, err
	}
	if err := lock(file.Fd()); err != nil {
		file.Close()
		if !errors.Is(err, unix.EWOULDBLOCK) {
			return nil, explainLock(s, err)
		}
		return nil, fmt.Errorf("another xsctl is %s: %w (run this again when it has finished)", doing, err)
	}
	return func() { file.Close() }, nil
}

// explainLock is for a lock that has failed although nobody holds it.
func explainLock(s Store, err error) error {
	err = fmt.Errorf("cannot lock %s: %w", s, err)
	return advice.For(err, "choose a --state-dir on a local file system", unix.ENOLCK, unix.EOPNOTSUPP, unix.EBADF)
}

// awaitLock is lock, but waits its turn, since several migrations may be under way at once.
func (s Store) awaitLock(ctx context.Context, o Options) (unlock func(), err error) {
	return await(ctx, o, s.lock)
}

// await tries a lock until it is free.
func await(ctx context.Context, o Options, lock func(dryRun bool) (func(), error)) (unlock func(), err error) {
	ctx, cancel := context.WithTimeout(ctx, max(o.Timeout, time.Minute))
	defer cancel()
	for {
		unlock, err = lock(o.DryRun)
		if !errors.Is(err, unix.EWOULDBLOCK) || !syncx.Sleep(ctx, pollInterval) {
			return unlock, err
		}
	}
}
