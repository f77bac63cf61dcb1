package btl

import (
	"context"
	"io"
	"slices"

	"github.com/xensock/xensock/internal/rank/component"
	"github.com/xensock/xensock/internal/rank/params"
	"github.com/xensock/xensock/modex"
)

// Prefix goes before a parameter's name on Open MPI's command line.
const Prefix = params.Prefix

// A Parameter is one MCA parameter. Its fields Name, Default and Help are strings.
type Parameter = params.Parameter

// Parameters lists all parameters.
func Parameters() []Parameter { return slices.Clone(params.Table) }

// FormerNames lists the old names, for which ParseSettings gives the new ones in an error.
func FormerNames() []string { return params.FormerNames() }

// Settings are the parameters' checked values. They come from ParseSettings.
type Settings struct {
	// The limits on a message's pieces, which the layer above applies.
	EagerLimit, RndvEagerLimit, MaxSendSize int
	// MaxSendSizeOnTCP is for the Anywhere module's links, while they are on TCP.
	MaxSendSizeOnTCP int
	// The longest put and get, for windows and messages alike.
	PutLimit, GetLimit int
	// Whether long messages may go by put and by get, and how they are divided for put.
	Put, Get                                              bool
	PipelineSendLength, PipelineFragSize, MinPipelineSize int

	all params.Settings
}

// ParseSettings checks values, given by name without Prefix. A parameter that is
// missing or empty has its default. The network parameters take theirs from the values
// named btl_tcp_if_include, btl_tcp_if_exclude, btl_tcp_port_min_v4 and btl_tcp_port_range_v4.
func ParseSettings(values map[string]string) (Settings, error) {
	s, err := params.Parse(values)
	return Settings{
		s.EagerLimit, s.RndvEagerLimit, s.MaxSendSize, s.MaxSendSizeOnTCP, s.PutLimit, s.GetLimit,
		s.Put, s.Get, s.PipelineSendLength, s.PipelineFragSize, s.MinPipelineSize, s,
	}, err
}

// ForJob returns s for a job that has so many ranks, and so many of them on this
// machine. Without it, [Open] looks for the job's size in the environment.
func (s Settings) ForJob(ranks, localRanks int) Settings {
	s.all.Ranks, s.all.LocalRanks = ranks, localRanks
	return s
}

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

// Exclusivity is the module's bid.
func (s Settings) Exclusivity(m Module) uint32 {
	if m == Anywhere {
		return component.FarExclusivity(s.all)
	}
	return s.all.Exclusivity
}

// A Component is one rank's transport.
type Component struct {
	_     [0]func() // Components cannot be compared.
	inner *component.Component
}

// Open starts to accept peers. Warnings and the report go to log. A back end
// that cannot be opened is no error, because the links that miss it say so.
func Open(process modex.Process, s Settings, log io.Writer) (*Component, error) {
	inner, err := component.Open(process, s.all, log, nil)
	if err != nil {
		return nil, err
	}
	return &Component{inner: inner}, nil
}

// Record is what the rank publishes to its job.
func (c *Component) Record() []byte { return c.inner.Packed }

// Module returns the module that bids for a peer. The peer comes to the same answer.
func (c *Component) Module(peer modex.Record) Module {
	if c.inner.Self.Neighbour(peer) {
		return SharedMemory
	}
	return Anywhere
}

// Outbid notes that another BTL has got a peer. If a fault in a back end may be the
// reason, it tells the user.
func (c *Component) Outbid(peer modex.Record) { c.inner.Outbid(peer) }

// WhyFar says why the rank leaves peers to the Anywhere module, and whether a fault
// in one of this rank's back ends may be the reason.
func (c *Component) WhyFar() (why string, faulty bool) { return c.inner.WhyFar() }

// Say writes one line to the log, under the rank's name.
func (c *Component) Say(line string) { c.inner.Say(line) }

// SayOf is Say for a line about a peer. If that is in another job, it names this rank's job too.
func (c *Component) SayOf(peer modex.Record, line string) { c.inner.SayOf(peer, line) }

// Close delivers what was sent, gives all pages back, and writes the report if
// that was asked for. If ctx ends first, the remaining links are cut.
func (c *Component) Close(ctx context.Context) error {
	defer c.inner.Report(nil)
	return c.inner.Close(ctx)
}
