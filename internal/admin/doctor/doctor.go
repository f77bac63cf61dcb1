// Package doctor checks whether a guest or a host is fit for xensock, and says
// how to cure what is not. It changes no region and no domain.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/admin/inventory"
	"github.com/xensock/xensock/internal/base/advice"
	"github.com/xensock/xensock/internal/sys/machine"
	"github.com/xensock/xensock/internal/sys/xen"
)

// A Result is the outcome of a check.
type Result string

const (
	OK       Result = "ok"
	Untested Result = "untested" // it matters, and nothing that was run shows it
	Warning  Result = "warning"  // it works for now or for some, or cannot be judged
	Broken   Result = "broken"   // jobs fail, or do without shared memory
)

// A Check is one finding.
type Check struct {
	Name string `json:"check"`
	// Subject is a region's path or a domain's name, and empty for the machine.
	Subject string `json:"subject"`
	Result  Result `json:"result"`
	Detail  string `json:"detail"`
	Cure    string `json:"cure"`
}

// Options say what to examine.
type Options struct {
	inventory.Sources
	// OmpiInfo is Open MPI's ompi_info, or empty to leave the component out.
	OmpiInfo string
	// Peer is the guest to which a link is made, or nil.
	Peer *Peer
}

// A checker adds checks about one subject to a list, which its copies share. Each method that
// is named for a part of the machine checks that part.
type checker struct {
	inventory.Snapshot
	subject string
	checks  *[]Check
}

// Examine runs every check that applies to this machine. Those of one subject
// are next to each other. The link is nil unless one to the peer has been timed.
func Examine(ctx context.Context, o Options) ([]Check, *Link) {
	hypervisor := machine.Hypervisor()
	// A machine that is not a guest, and has no region, can only be meant as a host.
	bare := hypervisor == "none" && !xen.Present() && len(o.Paths) == 0 && len(grant.RegionDevices()) == 0
	optional := bare && !o.RequireLibvirt
	o.RequireLibvirt = o.RequireLibvirt || bare
	o.QEMUs = true
	e := checker{Snapshot: o.Take(ctx), checks: new([]Check)}

	e.ok("hypervisor", "%s", map[string]string{"qemu": "QEMU or KVM", "xen": "Xen", "other": "neither QEMU nor Xen", "none": "none found"}[hypervisor])
	for _, err := range e.Errors {
		e.failed(Broken, "records", err)
	}
	e.sharing("local memory", grant.OpenLocal, "this process has offered a page to itself, and mapped it")
	if e.Xen != nil {
		e.xen()
	} else {
		e.devices()
	}
	if e.Libvirt != nil {
		e.host(o.Store, optional)
	}
	if o.OmpiInfo != "" {
		e.component(ctx, o.OmpiInfo)
	}
	if o.Peer == nil {
		e.untestedLinks(bare)
	}
	for _, r := range e.Regions {
		e.about(r.Path).region(r)
	}
	for _, d := range e.Domains() {
		e.about(d.Name).domain(d)
	}
	var link *Link
	if o.Peer != nil {
		link = e.about("Link to "+string(o.Peer.Host)).peer(ctx, *o.Peer)
	}
	return *e.checks, link
}

// untestedLinks says what no check of one machine can show. bare is set if this is no guest.
func (e checker) untestedLinks(bare bool) {
	const name, cure = "links", "run xsctl doctor --peer HOST, with the name of another guest"
	switch {
	case bare || e.Xen.Dom0() || len(e.Domains()) > 0:
		e.add(Untested, name, "whether the guests can use shared memory, which only they can tell", "in a guest, "+cure)
	case e.Xen != nil:
		e.add(Untested, name, "whether Xen's policy lets this guest share pages with others, which that of XCP-ng and XenServer does not", cure)
	default:
		e.add(Untested, name, "whether another guest has the same region, and can be reached over the network", cure)
	}
}

// about returns a checker for another subject.
func (e checker) about(subject string) checker {
	e.subject = inventory.Printable(subject)
	return e
}

func (e checker) add(result Result, name, detail, cure string) {
	*e.checks = append(*e.checks, Check{name, e.subject, result, inventory.Printable(detail), inventory.Printable(cure)})
}

func (e checker) ok(name, format string, args ...any) {
	e.add(OK, name, fmt.Sprintf(format, args...), "")
}

// failed adds a check for each line of an error. It takes the cure from the parentheses with
// which xensock's errors end.
func (e checker) failed(result Result, name string, err error) {
	for _, line := range strings.Split(advice.Explain(err).Error(), "\n") {
		detail, cure := splitCure(line)
		e.add(result, name, detail, cure)
	}
}

func splitCure(text string) (detail, cure string) {
	for i, depth := len(text)-1, 0; i > 0 && strings.HasSuffix(text, ")"); i-- {
		switch text[i] {
		case ')':
			depth++
		case '(':
			depth--
			if depth == 0 {
				return strings.TrimSpace(text[:i]), text[i+1 : len(text)-1]
			}
		}
	}
	return text, ""
}

// devices checks that a machine which is not a Xen domain has a region to use.
func (e checker) devices() {
	switch {
	case slices.ContainsFunc(e.Regions, func(r inventory.Region) bool { return !r.Ignorable }):
		// Each has its own checks.
	case e.Libvirt != nil:
		e.add(Warning, "devices", "this host has no region yet", "run xsctl attach DOMAIN..., or name a region's file")
	case len(e.Regions) > 0:
		e.add(Broken, "devices", "no device of this guest is xensock's", "on the host, run xsctl attach with this guest's name")
	default:
		if _, err := grant.ObserveRegion(""); errors.Is(err, grant.ErrAbsent) {
			detail, cure := splitCure(err.Error())
			e.add(Broken, "devices", detail, cure+"; xsctl attach on the host adds a device, and xsctl doctor --connect URI examines a host")
		} else if err != nil {
			e.failed(Broken, "devices", err)
		}
	}
}

// sharing checks a back end. success is what to say if it works.
func (e checker) sharing(name string, open func() (grant.Backend, error), success string) {
	if err := shareOnePage(open); err != nil {
		e.failed(Broken, name, err)
	} else {
		e.ok(name, "%s", success)
	}
}

// shareOnePage tests a back end, by having this process offer a page to itself and map it.
func shareOnePage(open func() (grant.Backend, error)) (err error) {
	b, err := open()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.Close()) }()
	own, ticket, err := b.Offer(b.Identity(), grant.PageSize)
	if err != nil {
		return err
	}
	mapped, err := b.Map(b.Identity(), ticket, grant.PageSize)
	if err != nil {
		return err
	}
	own.Bytes()[0] = 1
	if mapped.Bytes()[0] != 1 {
		return errors.New("a page that was mapped is not the one that was offered (report this, with the kernel's version)")
	}
	return errors.Join(mapped.Close(), own.Close())
}

const drainCure = "unless it is being migrated, run xsctl resume"

func (e checker) ownDrain(drained bool) {
	if drained {
		e.add(Broken, "drain", "this guest is drained, so its links use TCP", drainCure)
	} else {
		e.ok("drain", "this guest is not drained")
	}
}
