package xen

import (
	"errors"
	"fmt"
	"hash/fnv"
	"time"

	"golang.org/x/sys/unix"
)

// A Claim shows the other processes of this guest that a xenstore node is in
// use. It is a lock on one byte of the xenbus device, so unlike the node it goes
// when its process dies.
type Claim struct {
	fd   int
	lock unix.Flock_t
}

// ErrClaimed means that a living process has the node.
var ErrClaimed = errors.New("the node is in use")

// ClaimNode claims a path, whether or not the node exists.
func ClaimNode(path string) (*Claim, error) { return claim(path, unix.F_WRLCK) }

// RemoveUnclaimed removes a node that no process claims, and otherwise returns ErrClaimed.
func (s *Store) RemoveUnclaimed(path string) error {
	// A read lock keeps the node from being claimed meanwhile, and others can tell it from a claim.
	c, err := claim(path, unix.F_RDLCK)
	if err != nil {
		return err
	}
	defer c.Release()
	return s.Remove(path)
}

func claim(path string, kind int16) (*Claim, error) {
	fd, err := xenbus.open(0)
	if err != nil {
		return nil, err
	}
	c := &Claim{fd, nodeLock(path, kind)}
	if err := c.take(); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return c, nil
}

// nodeLock returns a lock on the byte of the xenbus device that stands for a node.
func nodeLock(path string, kind int16) unix.Flock_t {
	hash := fnv.New64a()
	hash.Write([]byte(path))
	return unix.Flock_t{Type: kind, Start: int64(hash.Sum64() >> 2), Len: 1}
}

// take waits while a RemoveUnclaimed has the lock, but gives up if that process is stopped.
func (c *Claim) take() error {
	for range 200 {
		rival := c.lock
		err := unix.FcntlFlock(uintptr(c.fd), unix.F_OFD_SETLK, &c.lock)
		if err == nil {
			return nil
		} else if errors.Is(err, unix.EAGAIN) {
			err = unix.FcntlFlock(uintptr(c.fd), unix.F_OFD_GETLK, &rival)
		}
		if err != nil {
			return fmt.Errorf("cannot lock %s: %w", xenbus.path, err)
		} else if rival.Type == unix.F_WRLCK {
			break
		}
		time.Sleep(10 * time.Millisecond)
	}
	return ErrClaimed
}

// Release ends the claim. Call it once.
func (c *Claim) Release() {
	// Closing alone would leave the lock to a child that is being started.
	c.lock.Type = unix.F_UNLCK
	_ = unix.FcntlFlock(uintptr(c.fd), unix.F_OFD_SETLK, &c.lock)
	unix.Close(c.fd)
}
