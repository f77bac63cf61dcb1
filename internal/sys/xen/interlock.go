package xen

import (
	"errors"
	"fmt"
	"io/fs"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	// SuspendPortKey is the node in which a guest may name an event channel for
	// requests to suspend. Linux leaves it empty. If it is not empty, libxl binds that
	// port as the first step of a save or a migration, and gives up if it cannot.
	SuspendPortKey = "device/suspend/event-channel"
	// reservedPort is a port that Xen never lets anyone bind.
	reservedPort = "0"
)

// An Interlock makes the toolstack refuse to save or migrate this guest, for as long as
// any process holds one. It is safe for concurrent use.
//
// Grants and event channels do not survive a restore, and Linux freezes processes before it
// tells them of a request to suspend, so they cannot let go in time. A working port in
// SuspendPortKey would warn them. But it would have to stay open until the guest has stopped,
// and closing it after the restore is a kernel BUG.
//
// Holders share a lock on one byte of the xenbus device, and the node follows that lock.
// If the last holder dies, the node stays set until the next Release.
type Interlock struct {
	store *Store
	open  func() (fd int, err error) // opens the file that has the lock

	mu   sync.Mutex // guards the fields below, and is held while xenstore is asked
	held bool
	fd   int // is open while held
}

// NewInterlock returns an interlock that is not held.
func NewInterlock(s *Store) *Interlock {
	return &Interlock{store: s, open: func() (int, error) { return xenbus.open(0) }}
}

// Hold sets the interlock, unless the toolstack keeps the node to itself or the kernel has a
// port of its own there. It must not be held already.
func (i *Interlock) Hold() error {
	i.mu.Lock()
	defer i.mu.Unlock()
	fd, err := i.open()
	if err != nil {
		return err
	}
	err = lockInterlock(fd, unix.F_RDLCK)
	if err == nil {
		err = i.write(true)
	}
	if err != nil {
		return errors.Join(fmt.Errorf("cannot guard against a save of this guest: %w", err), unix.Close(fd))
	}
	i.held = true
	i.fd = fd
	return nil
}

// Renew sets the node again if the interlock is held. A process in a container with a
// device node of its own does not see the lock, and may have cleared it.
func (i *Interlock) Renew() error {
	i.mu.Lock()
	defer i.mu.Unlock()
	if !i.held {
		return nil
	}
	return i.write(true)
}

// Release ends the hold, if there is one, and clears the node unless others hold it.
func (i *Interlock) Release() (err error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if !i.held {
		i.fd, err = i.open()
		if err != nil {
			return err
		}
	}
	i.held = false
	defer unix.Close(i.fd)
	// Closing alone would leave the lock to a child that is being started.
	err = lockInterlock(i.fd, unix.F_UNLCK)
	if err != nil {
		return err
	}
	return i.followOthers()
}

// An InterlockState says whether the interlock is set, and why.
type InterlockState int

const (
	InterlockClear      InterlockState = iota // it is not set, and nobody holds it
	InterlockHeld                             // running processes have set it
	InterlockLeftBehind                       // it is set, but its last holder has died
	InterlockMissing                          // processes hold it, but could not set the node
)

// ObserveInterlock returns the state of this guest's interlock, and changes nothing.
func ObserveInterlock() (InterlockState, error) {
	store, err := OpenStore()
	if err != nil {
		return InterlockClear, err
	}
	defer store.Close()
	return NewInterlock(store).state()
}

func (i *Interlock) state() (InterlockState, error) {
	fd, err := i.open()
	if err != nil {
		return InterlockClear, err
	}
	defer unix.Close(fd)
	held, err := heldByOthers(fd)
	if err != nil {
		return InterlockClear, err
	}
	value, err := i.store.Read(SuspendPortKey)
	if err != nil && !Absent(err) {
		return InterlockClear, err
	}
	set := value == reservedPort
	switch {
	case set && held:
		return InterlockHeld, nil
	case set:
		return InterlockLeftBehind, nil
	case held:
		return InterlockMissing, nil
	}
	return InterlockClear, nil
}

// followOthers makes the node say whether other processes hold the interlock. They may come
// and go meanwhile, so it looks again after each write. That spares them a lock that a
// stopped process could keep.
func (i *Interlock) followOthers() error {
	wanted, err := heldByOthers(i.fd)
	if err != nil || wanted {
		return err
	}
	for {
		err = i.write(wanted)
		if err != nil {
			return err
		}
		written := wanted
		wanted, err = heldByOthers(i.fd)
		if err != nil || wanted == written {
			return err
		}
	}
}

// write sets or clears the node. It leaves any other value alone.
func (i *Interlock) write(set bool) error {
	from, to := reservedPort, ""
	if set {
		from, to = to, from
	}
	value, err := i.store.Read(SuspendPortKey)
	if err != nil && !Absent(err) {
		return err
	}
	if value != from {
		return nil
	}
	// The node is emptied and not removed, since the guest may not make it again.
	err = i.store.Write(SuspendPortKey, to)
	if errors.Is(err, fs.ErrPermission) {
		return nil
	}
	return err
}

func lockInterlock(fd int, kind int16) error {
	lock := nodeLock(SuspendPortKey, kind)
	err := unix.FcntlFlock(uintptr(fd), unix.F_OFD_SETLK, &lock)
	if err != nil {
		return fmt.Errorf("cannot lock %s: %w", xenbus.path, err)
	}
	return nil
}

func heldByOthers(fd int) (bool, error) {
	lock := nodeLock(SuspendPortKey, unix.F_WRLCK)
	err := unix.FcntlFlock(uintptr(fd), unix.F_OFD_GETLK, &lock)
	if err != nil {
		return false, fmt.Errorf("cannot read the locks on %s: %w", xenbus.path, err)
	}
	return lock.Type != unix.F_UNLCK, nil
}
