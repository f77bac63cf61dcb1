// Package params defines the MCA parameters, and checks their values. Open MPI's
// BTL and btl.Join both get theirs from here.
//
// "make generate" writes xensock/parameters.h from [Table], so that the BTL can register
// the parameters without starting Go. docs/architecture.md lists the steps for adding one.
package params

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/bits"
	"slices"
	"strings"
	"time"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/base/typed"
	"github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/internal/link/rings"
	"github.com/xensock/xensock/ringbuf"
)

// Prefix goes before a parameter's name on Open MPI's command line.
const Prefix = "btl_xensock_"

// These two parameters are not in Table, because only btl.Join has them.
const (
	Rendezvous = "rendezvous"
	Key        = "key"
)

// Settings are the parameters' checked values. Table says what each means.
type Settings struct {
	EagerLimit, RndvEagerLimit, RndvEagerLimitOnTCP       int
	MaxSendSize, MaxSendSizeOnTCP                         int
	Put, Get                                              bool
	PutLimit, GetLimit                                    int
	PipelineSendLength, PipelineFragSize, MinPipelineSize int

	Backends              []grant.Kind
	Region, HostID        string
	RingSize, RegionShare int
	MailboxRanks          uint32
	Exclusivity           uint32
	IfInclude, IfExclude  []Selector
	PortMin, PortRange    uint32
	PeerTimeout           time.Duration
	RequireShm, Report    bool
	Sleep                 bool

	// These say whether the interfaces, and the ports, are those of Open MPI's tcp BTL.
	TCPInterfaces, TCPPorts bool
	// These count the job's ranks, and those on this machine. Parse leaves them 0, for unknown.
	Ranks, LocalRanks int
}

// A Parameter is one MCA parameter.
type Parameter struct {
	Name, Default, Help string

	set func(*Settings, string) error
}

// minFragment holds ob1's longest header and the longest basic datatype.
const minFragment = 128

const maxTransfer = 1 << 30

// Table has the name, default, help text and parser of each parameter.
var Table = []Parameter{
	{"backends", "local,region,xen", "Ways to share memory, with commas: local (within one guest), region (between QEMU guests), xen (between Xen guests); or none, for TCP only",
		func(s *Settings, v string) error { return parseBackends(&s.Backends, v) }},
	{"region", "", "File or device that holds the region; if empty, every region of the guest that the rank may open",
		func(s *Settings, v string) error { return parsePath(&s.Region, v) }},
	{"region_share", "0", "Most that the job may take of each region, divided evenly among its ranks; links that do not fit use TCP: up to 64G, or 0 for no limit",
		func(s *Settings, v string) error { return parseSize(&s.RegionShare, v, 0, 64<<30) }},
	{"host_id", "", "Name of this Xen host; xensock outbids other BTLs for peers with the same one. If empty, what \"xsctl xen host-id\" has set in dom0",
		func(s *Settings, v string) error { return parseName(&s.HostID, v) }},
	{"ring_size", "1M", "Size to which the ring to a busy peer grows: a power of two from 4k to 16M",
		func(s *Settings, v string) error { return parseRingSize(&s.RingSize, v) }},
	{"mailbox_ranks", "8", "In a job of at least this many ranks, the first short messages to a neighbour go through a mailbox in the region, and need no link; 0 is never",
		func(s *Settings, v string) error { return parseNumber(&s.MailboxRanks, v, math.MaxUint32) }},
	{"eager_limit", "32k", "Longest message, with Open MPI's header, that is sent without waiting for the receiver: 128 to 16M",
		func(s *Settings, v string) error { return parseSize(&s.EagerLimit, v, minFragment, link.MaxMessage) }},
	{"rndv_eager_limit", "auto", "Bytes of a longer message that go with its first fragment; no threshold, and capped by eager_limit: 0 to 16M, or auto for 16k to a neighbour and 32k to others",
		parseRndvEagerLimit},
	{"max_send_size", "auto", "Size, with Open MPI's header, of each later fragment of a longer message: 128 to 16M, or auto for 32k through a ring and 254k over TCP",
		parseMaxSendSize},
	{"flags", "1", "Ways to move a long message, as a sum or by name: send=1 (required, and the fastest), put=2, get=4. Windows have put and get regardless",
		func(s *Settings, v string) error { return parseFlags(&s.Put, &s.Get, v) }},
	{"put_limit", "1G", "Longest single put; Open MPI divides longer ones: 128 to 1G",
		func(s *Settings, v string) error { return parseSize(&s.PutLimit, v, minFragment, maxTransfer) }},
	{"get_limit", "1G", "Longest single get; Open MPI divides longer ones: 128 to 1G",
		func(s *Settings, v string) error { return parseSize(&s.GetLimit, v, minFragment, maxTransfer) }},
	{"min_rdma_pipeline_size", "256k", "With put in flags, messages longer than this go by put; raised to eager_limit plus rdma_pipeline_send_length: 0 to 1G",
		func(s *Settings, v string) error { return parseSize(&s.MinPipelineSize, v, 0, maxTransfer) }},
	{"rdma_pipeline_send_length", "64k", "Bytes at the end of such a message that go by send all the same; no threshold: 0 to 1G",
		func(s *Settings, v string) error { return parseSize(&s.PipelineSendLength, v, 0, maxTransfer) }},
	{"rdma_pipeline_frag_size", "1M", "Size of each put of such a message, capped by put_limit; no limit on the message: 128 to 1G",
		func(s *Settings, v string) error { return parseSize(&s.PipelineFragSize, v, minFragment, maxTransfer) }},
	{"exclusivity", "65535", "Bid for peers that share memory; the highest BTL wins (vader 65536, openib 1024, tcp 100). For other peers xensock bids at most 50, or 101 if they may share memory after a drain",
		func(s *Settings, v string) error { return parseNumber(&s.Exclusivity, v, math.MaxUint32) }},
	{"if_include", "", "Listen only on these interfaces or networks, with commas (eth0,192.168.0.0/16); if neither this nor if_exclude is set, as btl_tcp_if_include and btl_tcp_if_exclude say, or else on all",
		func(s *Settings, v string) error { return parseSelectors(&s.IfInclude, v) }},
	{"if_exclude", "", "Do not listen on these interfaces or networks, with commas; not together with if_include",
		func(s *Settings, v string) error { return parseSelectors(&s.IfExclude, v) }},
	{"port_min", "", "Lowest TCP port to listen on; 0 lets the kernel choose. If empty, as btl_tcp_port_min_v4 and btl_tcp_port_range_v4 say, or else 0",
		func(s *Settings, v string) error { return parseNumber(&s.PortMin, cmp.Or(v, "0"), math.MaxUint16) }},
	{"port_range", "0", "Number of ports from port_min on, at least one for each rank in a guest; 0 is all up to 65535",
		func(s *Settings, v string) error { return parseNumber(&s.PortRange, v, math.MaxUint16) }},
	{"peer_timeout", "120", "Seconds (or a time such as 5m) for which a peer's guest may be silent before the job is ended; 0 is for ever",
		func(s *Settings, v string) error { return parseTimeout(&s.PeerTimeout, v) }},
	{"sleep", "true", "Let a rank that is blocked in MPI give up its core: at once if the core is found to be shared, and otherwise after 12 ms",
		func(s *Settings, v string) error { return parseBool(&s.Sleep, v) }},
	{"require_shm", "false", "End the job instead of reaching a peer by TCP or another network BTL",
		func(s *Settings, v string) error { return parseBool(&s.RequireShm, v) }},
	{"report", "false", "In MPI_Finalize, each rank prints its peers, their domain IDs, the path, why, and the bytes on each path",
		func(s *Settings, v string) error { return parseBool(&s.Report, v) }},
}

// formerNames are what Open MPI 1.2 called some parameters. They read like thresholds
// but are none, so setting one is an error that explains the parameter.
var formerNames = map[string]string{
	"rndv_eager_limit":          "min_send_size",
	"rdma_pipeline_send_length": "min_rdma_size",
	"rdma_pipeline_frag_size":   "max_rdma_size",
}

// FormerNames lists the old names, for which Parse gives the new ones in an error.
func FormerNames() []string { return slices.Sorted(maps.Values(formerNames)) }

// Parse checks values, which are named without Prefix. A parameter that is missing
// or empty has its default. Besides Table's names, it accepts TCPNames and extraNames.
func Parse(values map[string]string, extraNames ...string) (Settings, error) {
	names := slices.Clone(extraNames)
	var s Settings
	for _, p := range Table {
		names = append(names, p.Name)
		if former, ok := formerNames[p.Name]; ok && values[former] != "" {
			return Settings{}, fmt.Errorf("%s%s: this name is no longer in use: set %s instead (%s)", Prefix, former, p.Name, p.Help)
		}
		value := cmp.Or(typed.Unquote(values[p.Name]), p.Default)
		if err := p.set(&s, value); err != nil {
			return Settings{}, fmt.Errorf("%s%s: %w", Prefix, p.Name, err)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if !slices.Contains(names, name) && !slices.Contains(FormerNames(), name) && !slices.Contains(TCPNames, name) {
			return Settings{}, fmt.Errorf("%s%s: no such parameter; there are %s", Prefix, name, strings.Join(names, ", "))
		}
	}
	s.PipelineFragSize = min(s.PipelineFragSize, s.PutLimit)
	s.MinPipelineSize = max(s.MinPipelineSize, s.EagerLimit+s.PipelineSendLength)
	switch {
	case len(s.IfInclude) > 0 && len(s.IfExclude) > 0:
		return Settings{}, errors.New(Prefix + "if_include and if_exclude are both set: set only one")
	case s.RequireShm && len(s.Backends) == 0:
		return Settings{}, errors.New(Prefix + "require_shm is set, but backends is none: change one")
	}
	s.inheritFromTCP(values)
	if s.PortRange != 0 && s.PortMin == 0 {
		return Settings{}, errors.New(Prefix + "port_range counts from port_min: set that too")
	}
	return s, nil
}

func parseRndvEagerLimit(s *Settings, text string) error {
	if strings.EqualFold(text, "auto") {
		s.RndvEagerLimit = 16 << 10 // The receiver copies this much out of a ring while the sender copies the rest in.
		s.RndvEagerLimitOnTCP = 32 << 10
		return nil
	}
	if err := parseSize(&s.RndvEagerLimit, text, 0, link.MaxMessage); err != nil {
		return fmt.Errorf("%w; or auto", err)
	}
	s.RndvEagerLimitOnTCP = s.RndvEagerLimit
	return nil
}

func parseMaxSendSize(s *Settings, text string) error {
	if strings.EqualFold(text, "auto") {
		s.MaxSendSize = 32 << 10
		s.MaxSendSizeOnTCP = 254 << 10 // This fills four of the kernel's largest packets, and needs no fifth.
		return nil
	}
	if err := parseSize(&s.MaxSendSize, text, minFragment, link.MaxMessage); err != nil {
		return fmt.Errorf("%w; or auto", err)
	}
	s.MaxSendSizeOnTCP = s.MaxSendSize
	return nil
}

func parseRingSize(size *int, text string) error {
	if err := parseSize(size, text, rings.MinSize, ringbuf.MaxSize); err != nil {
		return err
	}
	if ringbuf.CheckSize(*size) != nil {
		below := 1 << (bits.Len(uint(*size)) - 1)
		return fmt.Errorf("%s is not a power of two: use %dk or %dk", text, below>>10, below>>9)
	}
	return nil
}
