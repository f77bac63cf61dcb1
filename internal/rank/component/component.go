// Package component sets up and ends what one rank needs to reach its peers: its
// listeners, back ends, address record and node. It also makes the rank's bids for
// peers, and writes its warnings and report. libxensock and btl.Join both use it.
package component

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/base/advice"
	"github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/internal/link/mailbox"
	"github.com/xensock/xensock/internal/node"
	"github.com/xensock/xensock/internal/rank/launch"
	"github.com/xensock/xensock/internal/rank/listen"
	"github.com/xensock/xensock/internal/rank/params"
	"github.com/xensock/xensock/internal/shm/pool"
	"github.com/xensock/xensock/internal/sys/machine"
	"github.com/xensock/xensock/modex"
)

// A Component is safe for concurrent use. Its fields do not change after Open.
type Component struct {
	Node   *node.Node
	Self   modex.Record
	Packed []byte // This is Self as the rank publishes it to its job.
	HasXen bool   // The Xen back end was there at the start.

	settings  params.Settings
	log       io.Writer
	pool      *pool.Pool
	view      *pool.View
	faults    string      // What is wrong with the back ends that are there but do not work.
	reported  atomic.Bool // The report has had a line about a peer.
	warnOnce  sync.Once
	closeOnce sync.Once
}

// Open starts to accept peers. Warnings and the report go to log. A back end that
// cannot be opened is no error, because the links that miss it say so.
//
// A rank that waits in its links' Send and Recv gives arrived, which is called with
// each peer whose link comes into use. A rank that polls the node instead gives nil.
func Open(process modex.Process, s params.Settings, log io.Writer, arrived func(*node.Peer)) (*Component, error) {
	return NewContact().Open(process, s, log, arrived)
}

// Open is the function Open, for a component that peers reach through this contact.
func (contact *Contact) Open(process modex.Process, s params.Settings, log io.Writer, arrived func(*node.Peer)) (*Component, error) {
	host, hostErr := os.Hostname()
	boot, bootErr := machine.BootID()
	if err := errors.Join(hostErr, bootErr); err != nil {
		return nil, err
	}
	ips, err := listen.Addresses(s)
	if err != nil {
		return nil, advice.Explain(err)
	}
	listeners, err := contact.ports.Listen(s, ips)
	if err != nil {
		return nil, advice.Explain(err)
	}
	c := &Component{settings: s, log: log}
	c.Self = modex.Record{Process: process, Domain: modex.NoDomain, Guest: boot, Host: host, Hypervisor: machine.Hypervisor()}
	for _, l := range listeners {
		c.Self.Addrs = append(c.Self.Addrs, l.Addr().(*net.TCPAddr).AddrPort())
	}
	c.Self.Secret = contact.secret
	c.openBackends()
	var box *mailbox.Box
	if arrived == nil && !contact.reused {
		box = c.openMailbox()
	}
	c.Packed, err = c.Self.Pack()
	if err == nil {
		c.Node, err = node.New(node.Config{Self: c.Self, Listeners: listeners, Arrived: arrived, Polled: arrived == nil, Mailbox: box, Config: link.Config{
			Backends: c.view, RingSize: s.RingSize, PeerTimeout: s.PeerTimeout, RequireShared: s.RequireShm, Warn: c.warn,
		}})
	}
	if err != nil {
		listen.CloseAll(listeners)
		if box != nil {
			box.Close()
		}
		c.closeBackends()
		return nil, advice.Explain(err)
	}
	return c, nil
}

// openBackends enters those that work in the record, and notes what is wrong with the rest.
func (c *Component) openBackends() {
	s := c.settings
	c.pool = pool.New(c.Self.Name())
	c.view = c.pool.View(pool.Options{Kinds: s.Backends, Region: s.Region, Share: rankShare(s), KeepSlow: s.RequireShm})
	set := c.view.Acquire()
	defer set.Close()
	c.faults = set.Faults
	c.Self.Domain = uint32(set.Self().Domain)
	for _, backend := range set.List {
		c.publish(backend.Identity(), set.Self())
		if slow := grant.MemoryOf(backend).Check(); slow != nil {
			c.Say("going on, as require_shm is set, but " + slow.Error())
		}
	}
	c.publishDrained()
	if slices.Contains(s.Backends, grant.Region) && c.Self.Wait == modex.NoWait {
		c.Self.Wait = c.waitForRegion(set.Set)
	}
}

// openMailbox enters a mailbox in the record. It returns nil if the job is too small to gain by
// one, or if there can be none. Links then carry all messages, and tell of any fault.
func (c *Component) openMailbox() *mailbox.Box {
	s := c.settings
	if s.MailboxRanks == 0 || s.Ranks < max(int(s.MailboxRanks), 2) {
		return nil
	}
	backends := c.view.Acquire()
	defer backends.Close()
	i := slices.IndexFunc(backends.List, func(b grant.Backend) bool { return c.Self.Region.Same(b.Identity().Scope) })
	if i < 0 {
		return nil
	}
	box, err := mailbox.Open(backends, backends.List[i], s.Ranks-1)
	if err != nil {
		return nil
	}
	c.Self.Mailbox = box.Address
	return box
}

func (c *Component) publish(id, preferred grant.Identity) {
	switch id.Kind {
	case grant.Local:
		c.Self.Kernel = id.Scope
	case grant.Region:
		c.Self.Regions = append(c.Self.Regions, id.Scope)
		if id == preferred || len(c.Self.Regions) == 1 {
			c.Self.Region = id.Scope
		}
	case grant.Xen:
		// A Xen identity has no scope, so the host ID takes its place.
		c.HasXen = true
		c.Self.HostID = c.settings.HostID
		var err error
		if c.Self.HostID == "" {
			c.Self.HostID, err = grant.XenHostID()
		}
		if err != nil {
			c.faults = strings.TrimPrefix(c.faults+"; "+err.Error(), "; ")
		}
	}
}

// rankShare divides the job's share evenly, so that ranks need not keep count together.
func rankShare(s params.Settings) int64 {
	ranks := s.Ranks
	if job, err := launch.Read(os.Getenv); ranks == 0 && err == nil {
		ranks = job.Size
	}
	if s.RegionShare == 0 || ranks <= 0 {
		return int64(s.RegionShare)
	}
	return int64(max(s.RegionShare/ranks, 1))
}

func (c *Component) closeBackends() {
	c.closeOnce.Do(c.view.Close)
	c.pool.Close()
}

// Close delivers what was sent, and gives all pages back. If ctx ends first, the
// remaining links are cut.
func (c *Component) Close(ctx context.Context) error {
	err := c.Node.Close(ctx)
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		// A link that was cut may still be reading its rings.
		c.Node.WaitReleased()
		c.closeBackends()
	}()
	select {
	case <-closed:
	case <-ctx.Done():
	}
	return err
}

// FarExclusivity is the bid for a peer whose record promises no shared memory. It is
// below the 100 of tcp, which is the lowest of Open MPI's own BTLs.
func FarExclusivity(s params.Settings) uint32 {
	// With require_shm, leaving a peer to another BTL would be a fallback too.
	if s.RequireShm {
		return s.Exclusivity
	}
	return min(50, s.Exclusivity)
}

// AwaitedExclusivity is the bid for a peer that may become a neighbour. It is just above
// tcp's, so that a guess takes no peer from a faster network.
func AwaitedExclusivity(s params.Settings) uint32 {
	return max(FarExclusivity(s), min(101, s.Exclusivity))
}

// Outbid notes that another BTL has got a peer. If a fault in a back end may be the
// reason, it tells the user, because no link will.
func (c *Component) Outbid(peer modex.Record) {
	if c.faults != "" && !c.Self.Neighbour(peer) {
		c.warn(fmt.Sprintf("leaving %s to another BTL: %s", peer.NameBeside(c.Self), c.faults))
	}
}

// WhyFar says why peers get the low bid, and whether that is a fault in a back end.
func (c *Component) WhyFar() (why string, faulty bool) {
	switch {
	case c.faults != "":
		return c.faults, true
	case len(c.settings.Backends) == 0:
		return params.Prefix + "backends is none", false
	case c.HasXen && c.Self.HostID == "":
		return "this Xen guest has no host ID (run \"xsctl xen host-id\" in dom0)", false
	}
	return "the two have no kernel, region or Xen host ID in common", false
}

func (c *Component) warn(line string) { c.warnOnce.Do(func() { c.Say(line) }) }

// Say writes one line to the log, under the rank's name.
func (c *Component) Say(line string) { c.SayOf(c.Self, line) }

// SayOf is Say for a line about a peer. If that is in another job, it names this rank's job too.
func (c *Component) SayOf(peer modex.Record, line string) {
	fmt.Fprintf(c.log, "xensock: %s: %s\n", c.Self.NameBeside(peer), line)
}

// Forget is Node.Forget, but also writes the line that the peer would have had in the report.
func (c *Component) Forget(p *node.Peer) bool {
	forgotten := c.Node.Forget(p)
	if forgotten && c.settings.Report {
		c.reportPeer(p, "")
	}
	return forgotten
}

// Report writes a line for each peer that the rank has talked to, if the report
// parameter is set. A reason in whyByRank replaces the link's own.
func (c *Component) Report(whyByRank map[uint32]string) {
	if !c.settings.Report {
		return
	}
	for _, p := range c.Node.Peers() {
		c.reportPeer(p, whyByRank[p.Record.Process.Rank])
	}
	if !c.reported.Load() {
		c.Say("no peers: nothing was sent through xensock")
	}
}

// reportPeer writes nothing for a link that never had a path.
func (c *Component) reportPeer(p *node.Peer, why string) {
	peer := p.Record
	s := p.Status()
	if s.Path != link.Shared && s.Path != link.TCP {
		return
	}
	c.reported.Store(true)
	c.SayOf(peer, fmt.Sprintf("peer %s: domains=%s,%s path=%s ring=%d shm_sent=%d shm_received=%d tcp_sent=%d tcp_received=%d why=%q",
		peer.NameBeside(c.Self), domain(c.Self.Domain), domain(peer.Domain), s.Path, s.RingSize,
		s.Shared.Sent, s.Shared.Received, s.TCP.Sent, s.TCP.Received, cmp.Or(why, s.Why)))
}

func domain(id uint32) string {
	if id == modex.NoDomain {
		return "none"
	}
	return fmt.Sprint(id)
}
