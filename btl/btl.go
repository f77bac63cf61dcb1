// Package btl carries messages between the ranks of a job, through shared memory
// where two ranks can share it and through TCP elsewhere.
//
// A Go program calls [Join], and uses the [Rank] that it returns to send,
// receive, put and get. Launching, matching and collectives are left to MPI.
// [Open], [Component] and [Settings] are the part that package btl/ompi puts
// under Open MPI: parameters, back ends, listeners and bids.
//
// Any process that has read a rank's record is trusted as a peer of that rank,
// and Join gives the records to whoever proves the job's key. A peer can touch
// only the buffers whose keys it knows, and nonsense from it ends only its own
// link. Messages are not encrypted.
package btl

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/xensock/xensock/internal/backends"
	"github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/internal/machine"
	"github.com/xensock/xensock/modex"
)

// A Module is one way in which xensock bids for a peer. Open MPI gives each
// peer, for good, to the bidder with the highest exclusivity. Both modules use
// the same links, which take shared memory wherever they can.
type Module uint8

const (
	// SharedMemory bids high, for peers whose records promise shared memory.
	SharedMemory Module = iota
	// Anywhere bids below Open MPI's tcp, for all others.
	Anywhere
)

// anywhereExclusivity is below the 100 of tcp, the lowest of Open MPI's own.
const anywhereExclusivity = 50

// Exclusivity is the module's bid.
func (s Settings) Exclusivity(m Module) uint32 {
	// With require_shm, leaving a peer to another BTL would be a fallback too.
	if m == Anywhere && !s.requireShm {
		return min(anywhereExclusivity, s.exclusivity)
	}
	return s.exclusivity
}

// A Component is one rank's transport.
type Component struct {
	settings Settings
	log      io.Writer
	self     modex.Record
	record   []byte
	pool     *backends.Pool
	supply   *backends.Supply
	xen      bool   // that back end was there at the start
	faults   string // what is wrong with back ends that are there but do not work
	node     *link.Node
	warned   sync.Once
	closed   sync.Once
}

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
		return nil, fmt.Errorf("rank %d on %s: %w", process.Rank, host, err)
	}
	c := &Component{settings: s, log: log, self: modex.Record{
		Process: process, Domain: modex.NoDomain, Guest: boot, Host: host, Hypervisor: machine.Hypervisor(), Addrs: addrs,
	}}
	rand.Read(c.self.Secret[:])
	c.openBackends()
	if c.record, err = c.self.Pack(); err == nil {
		cfg := link.Config{
			Self: c.self, Listeners: listeners, Supply: c.supply,
			RingSize: s.ringSize, PeerTimeout: s.peerTimeout, RequireShared: s.requireShm, Warn: c.warn,
		}
		adjust(&cfg)
		c.node, err = link.NewNode(cfg)
	}
	if err != nil {
		closeAll(listeners)
		c.closeBackends()
		return nil, err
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

func (c *Component) warn(line string) { c.warned.Do(func() { c.Say(line) }) }

// Node returns the links. It is for the Open MPI adapter: its type is internal,
// and may change.
func (c *Component) Node() *link.Node { return c.node }

// Say writes one line to the log, under the rank's name.
func (c *Component) Say(line string) { fmt.Fprintf(c.log, "xensock: %s: %s\n", c.self.Name(), line) }

// Close delivers what was sent, gives all pages back, and writes the report if
// that was asked for. If ctx ends first, the remaining links are cut.
func (c *Component) Close(ctx context.Context) error {
	err := c.node.Close(ctx)
	if c.settings.report {
		c.report(c.peers())
	}
	// A link that was cut may still be reading its rings.
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		<-c.node.Released()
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
