package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/sys/xen"
)

func (e checker) xen() {
	x := e.Xen
	if x.Known {
		e.ok("domain ID", "%d (%s)", x.ID, x.Name)
	}
	switch {
	case errors.Is(x.Err, fs.ErrPermission):
		e.failed(Broken, "permissions", x.Err)
	case x.Err != nil:
		e.failed(Broken, "devices", x.Err)
	case x.Dom0():
		e.xenGuests()
	default:
		e.ok("devices", "user %d may open the devices in /dev/xen", os.Geteuid())
	}
	if !x.Known || x.Dom0() {
		return
	}
	found, foundErr := xen.ObserveInterlock()
	if x.HasBudget() {
		e.grants(x.Budget)
	}
	left, leftErr := xen.ObserveInterlock()
	e.saveInterlock(found, left, cmp.Or(foundErr, leftErr))
	e.ownDrain(x.Drained)
	if x.HostID == "" {
		e.add(Warning, "host ID", "none, so MPI jobs take xensock only where no other network BTL is allowed", "in dom0, run xsctl xen host-id")
	} else {
		e.ok("host ID", "%s", x.HostID)
	}
}

func (e checker) grants(budget grant.Space) {
	// The first link to a domain takes a page for the index too.
	e.freeSpace("grant budget", budget, minOffer+grant.PageSize, budgetCure(budget))
	e.sharing("grants", grant.OpenXen, "this guest has granted a page to itself, and mapped it")
	const rateFile = "/sys/module/grant_table/parameters/free_per_iteration"
	if rate, err := os.ReadFile(rateFile); err == nil && strings.TrimSpace(string(rate)) != "0" {
		e.add(Warning, "grant return", "the kernel is slow to take back ended processes' grants, so many short jobs can fill the table", "install 60-xensock.rules, or echo 0 > "+rateFile)
	}
}

// saveInterlock explains why xl refuses a save, which xl's own message does not. It takes the
// states before and after the test of grants, which clears an interlock that was left behind.
func (e checker) saveInterlock(found, left xen.InterlockState, err error) {
	const (
		name       = "save interlock"
		refusal    = "xl refuses to save or migrate this guest"
		leftBehind = "left behind by a process that was killed or exited with grants open"
		cure       = "run xsctl drain before each save or migration"
	)
	switch {
	case err != nil:
		e.failed(Warning, name, err)
	case left == xen.InterlockHeld:
		e.ok(name, "held by running processes, so %s until you run xsctl drain", refusal)
	case left == xen.InterlockLeftBehind:
		e.add(Warning, name, leftBehind+", so "+refusal, cure)
	case left == xen.InterlockMissing:
		e.add(Warning, name, "processes use grants but cannot set "+xen.SuspendPortKey+", so a save would crash them", cure)
	case found == xen.InterlockLeftBehind:
		e.add(Warning, name, leftBehind+", which made xl refuse to save or migrate this guest; it is clear now", cure)
	default:
		e.ok(name, "not set, because no process uses grants")
	}
}

// maxGrants is all that xensock takes, whatever the kernel's limit.
const maxGrants = 8192

func budgetCure(budget grant.Space) string {
	if budget.Total >= maxGrants*grant.PageSize {
		return "end jobs, or give them smaller rings"
	}
	return fmt.Sprintf("end jobs, or raise it: echo %d > %s", maxGrants, xen.LimitFile)
}

func (e checker) xenGuests() {
	e.ok("devices", "dom0 needs none, and has %d guests; run xsctl doctor in each", len(e.Xen.Guests))
	for _, g := range e.Xen.Guests {
		if g.HostID == "" {
			e.add(Warning, "host ID", g.Name+" has none", fmt.Sprint("xsctl xen host-id ", g.ID))
		}
		if g.Drained {
			e.add(Broken, "drain", g.Name+" is drained, so its links use TCP", drainCure+" in that guest")
		}
	}
}
