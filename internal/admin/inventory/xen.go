package inventory

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/sys/xen"
)

// Xen describes the domain that this runs in.
type Xen struct {
	xen.Guest
	// Known is false if xenstore could not be asked, which leaves Guest empty.
	Known  bool
	Budget grant.Space
	// Guests are the host's other domains, which only dom0 sees.
	Guests []xen.Guest
	Err    error
}

// Dom0 reports whether this is the host's own domain.
func (x *Xen) Dom0() bool { return x != nil && x.Known && x.ID == 0 }

// HasBudget reports whether Budget, the pages that this guest may grant, could be read.
func (x *Xen) HasBudget() bool { return x.Known && x.Err == nil && !x.Dom0() && !x.Drained }

func observeXen() *Xen {
	x := new(Xen)
	x.Err = x.readStore()
	if x.Err != nil || x.Dom0() {
		return x
	}
	backend, err := grant.OpenXen()
	if err == nil {
		x.Budget = backend.Space()
		err = backend.Close()
	}
	if errors.Is(err, grant.ErrDrained) {
		x.Drained = true
	} else {
		x.Err = err
	}
	return x
}

func (x *Xen) readStore() error {
	store, err := xen.OpenStore()
	if err != nil {
		// The usual cure is to join a Unix group. In dom0 that would give it control of every guest.
		if rights, _ := os.ReadFile("/proc/xen/capabilities"); errors.Is(err, fs.ErrPermission) && bytes.Contains(rights, []byte("control_d")) {
			return fmt.Errorf("cannot ask xenstore: %w (in dom0, run this as root)", fs.ErrPermission)
		}
		return err
	}
	defer store.Close()
	self, err := store.Self()
	if err != nil {
		return err
	}
	// Some toolstacks give a domain no name.
	own, _ := store.Guest(self)
	x.Guest = printableGuest(own)
	x.Known = true
	if self != 0 {
		return nil
	}
	running, err := store.Running()
	for _, g := range running {
		if g.ID != 0 {
			x.Guests = append(x.Guests, printableGuest(g))
		}
	}
	return err
}

func printableGuest(g xen.Guest) xen.Guest {
	g.Name, g.HostID = Printable(g.Name), Printable(g.HostID)
	return g
}
