package btl

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/xensock/xensock/internal/base/advice"
	"github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/internal/shm/pool"
	"github.com/xensock/xensock/internal/sys/machine"
	"github.com/xensock/xensock/modex"
)

// A Component is one rank's transport.
type Component struct {
	keeper
	settings Settings
	log      io.Writer
	self     modex.Record
	record   []byte
	pool     *pool.Pool
	view     *pool.View
	xen      bool   // that back end was there at the start
	faults   string // what is wrong with back ends that are there but do not work
	warned   sync.Once
	closed   sync.Once
}

// keeper has the links, for libxensock too.
type keeper = link.Keeper

func (c *Component) node() *link.Node { return link.NodeOf(c) }

// Open starts to accept peers. Warnings and the report go to log. A back end
// that cannot be opened is no error: links that miss it say so.
func Open(process modex.Process, s Settings, log io.Writer) (*Component, error) {
	return open(process, s, log, func(*link.Config) {})
}

func open(process modex.Process, s Settings, log io.Writer, adjust func(*link.Config)) (*Component, error) {
	host, hostErr := os.Hostname()
	boot, bootErr := machine.BootID()
	if err := errors.Join(hostErr, bootErr); err != nil {
		return nil, err
	}
	listeners, addrs, err := s.listen()
	if err != nil {
		return nil, advice.Explain(err)
	}
	c := &Component{settings: s, log: log, self: modex.Record{
		Process: process, Domain: modex.NoDomain, Guest: boot, Host: host, Hypervisor: machine.Hypervisor(), Addrs: addrs,
	}}
	rand.Read(c.self.Secret[:])
	c.openBackends()
	if c.record, err = c.self.Pack(); err == nil {
		cfg := link.Config{
			Self: c.self, Listeners: listeners, View: c.view,
			RingSize: s.ringSize, PeerTimeout: s.peerTimeout, RequireShared: s.requireShm, Warn: c.warn,
		}
		adjust(&cfg)
		var node *link.Node
		node, err = link.NewNode(cfg)
		c.keeper = link.Keep(node)
	}
	if err != nil {
		closeAll(listeners)
		c.closeBackends()
		return nil, advice.Explain(err)
	}
	return c, nil
}

// Record is what the rank publishes to its job.
func (c *Component) Record() []byte { return c.record }

// Module returns the module that bids for a peer. The peer comes to the same answer.
func (c *Component) Module(peer modex.Record) Module {
	if c.self.Neighbour(peer) {
		return SharedMemory
	}
	return Anywhere
}

// Outbid notes that another BTL has got a peer. If that may be for a fault in a
// back end, the user is told, as no link will do so.
func (c *Component) Outbid(peer modex.Record) {
	if c.faults != "" && c.Module(peer) == Anywhere {
		c.warn(fmt.Sprintf("leaving %s to another BTL: %s", peer.NameBeside(c.self), c.faults))
	}
}

// WhyFar says why the rank leaves peers to the Anywhere module, and whether that may be
// for a fault in one of this rank's back ends.
func (c *Component) WhyFar() (why string, faulty bool) {
	switch {
	case c.faults != "":
		return c.faults, true
	case len(c.settings.backends) == 0:
		return Prefix + "backends is none", false
	case c.xen && c.self.HostID == "":
		return "this Xen guest has no host ID (run \"xsctl xen host-id\" in dom0)", false
	}
	return "the two have no kernel, region or Xen host ID in common", false
}

func (c *Component) warn(line string) { c.warned.Do(func() { c.Say(line) }) }

// Say writes one line to the log, under the rank's name.
func (c *Component) Say(line string) { fmt.Fprintf(c.log, "xensock: %s: %s\n", c.self.Name(), line) }

// SayOf is Say for a line about a peer. If that is in another job, it names this rank's too.
func (c *Component) SayOf(peer modex.Record, line string) {
	fmt.Fprintf(c.log, "xensock: %s: %s\n", c.self.NameBeside(peer), line)
}

// Close delivers what was sent, gives all pages back, and writes the report if
// that was asked for. If ctx ends first, the remaining links are cut.
func (c *Component) Close(ctx context.Context) error {
	err := c.node().Close(ctx)
	if c.settings.report {
		c.report(c.peers())
	}
	// A link that was cut may still be reading its rings.
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		<-c.node().Released()
		c.closeBackends()
	}()
	select {
	case <-closed:
	case <-ctx.Done():
	}
	return err
}

func closeAll[C io.Closer](list []C) {
	for _, c := range list {
		c.Close()
	}
}
