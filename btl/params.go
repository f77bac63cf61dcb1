package btl

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/ringbuf"
)

// Prefix goes before a parameter's name on Open MPI's command line.
const Prefix = "btl_xensock_"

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

	backends              []grant.Kind
	region, hostID        string
	ringSize, regionShare int
	exclusivity           uint32
	ifInclude, ifExclude  []selector
	portMin, portRange    uint32
	peerTimeout           time.Duration
	requireShm, report    bool

	// Whether the interfaces, and the ports, are those of Open MPI's tcp BTL.
	tcpInterfaces, tcpPorts bool
	// The job's ranks, and those of them on this machine. Both are 0 if unknown.
	ranks, localRanks int
}

// ForJob returns s for a job that has so many ranks, and so many of them on this
// machine. Without it, [Open] looks for the job's size in the environment.
func (s Settings) ForJob(ranks, localRanks int) Settings {
	s.ranks, s.localRanks = ranks, localRanks
	return s
}

// A Parameter is one MCA parameter.
type Parameter struct {
	Name, Default, Help string

	set func(*Settings, string) error
}

// minFragment holds ob1's longest header and the longest basic datatype.
const minFragment = 128

const maxTransfer = 1 << 30

var parameters = []Parameter{
	{"backends", "local,region,xen", "Ways to share memory, with commas: local (within one guest), region (between QEMU guests), xen (between Xen guests); or none, for TCP only",
		func(s *Settings, v string) error { return parseBackends(&s.backends, v) }},
	{"region", "", "File or device that holds the region; if empty, every region of the guest that the rank may open",
		func(s *Settings, v string) error { s.region = v; return nil }},
	{"region_share", "0", "Most that the job may take of each region, divided evenly among its ranks; links that do not fit use TCP: up to 64G, or 0 for no limit",
		func(s *Settings, v string) error { return parseSize(&s.regionShare, v, 0, 64<<30) }},
	{"host_id", "", "Name of this Xen host; xensock outbids other BTLs for peers with the same one. If empty, what \"xsctl xen host-id\" has set in dom0",
		func(s *Settings, v string) error { return parseName(&s.hostID, v) }},
	{"ring_size", "1M", "Size to which the ring to a busy peer grows: a power of two from 4k to 16M",
		func(s *Settings, v string) error { return parseRingSize(&s.ringSize, v) }},
	{"eager_limit", "32k", "Longest message, with Open MPI's header, that is sent without waiting for the receiver: 128 to 16M",
		func(s *Settings, v string) error { return parseSize(&s.EagerLimit, v, minFragment, link.MaxMessage) }},
	{"rndv_eager_limit", "32k", "Bytes of a longer message that go with its first fragment; no threshold, and capped by eager_limit: 0 to 16M",
		func(s *Settings, v string) error { return parseSize(&s.RndvEagerLimit, v, 0, link.MaxMessage) }},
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
	{"exclusivity", "65535", "Bid for peers that share memory; the highest BTL wins (vader 65536, openib 1024, tcp 100). For other peers xensock bids at most 50",
		func(s *Settings, v string) error { return parseNumber(&s.exclusivity, v, math.MaxUint32) }},
	{"if_include", "", "Listen only on these interfaces or networks, with commas (eth0,192.168.0.0/16); if neither this nor if_exclude is set, as btl_tcp_if_include and btl_tcp_if_exclude say, or else on all",
		func(s *Settings, v string) error { return parseSelectors(&s.ifInclude, v) }},
	{"if_exclude", "", "Do not listen on these interfaces or networks, with commas; not together with if_include",
		func(s *Settings, v string) error { return parseSelectors(&s.ifExclude, v) }},
	{"port_min", "", "Lowest TCP port to listen on; 0 lets the kernel choose. If empty, as btl_tcp_port_min_v4 and btl_tcp_port_range_v4 say, or else 0",
		func(s *Settings, v string) error { return parseNumber(&s.portMin, cmp.Or(v, "0"), math.MaxUint16) }},
	{"port_range", "0", "Number of ports from port_min on, at least one for each rank in a guest; 0 is all up to 65535",
		func(s *Settings, v string) error { return parseNumber(&s.portRange, v, math.MaxUint16) }},
	{"peer_timeout", "120", "Seconds (or a time such as 5m) for which a peer's guest may be silent before the job is ended; 0 is for ever",
		func(s *Settings, v string) error { return parseTimeout(&s.peerTimeout, v) }},
	{"require_shm", "false", "End the job instead of reaching a peer by TCP or another network BTL",
		func(s *Settings, v string) error { return parseBool(&s.requireShm, v) }},
	{"report", "false", "In MPI_Finalize, each rank prints its peers, their domain IDs, the path, why, and the bytes on each path",
		func(s *Settings, v string) error { return parseBool(&s.report, v) }},
}

// Parameters lists all parameters.
func Parameters() []Parameter { return slices.Clone(parameters) }

// formerNames are what Open MPI 1.2 called some parameters. They read like
// thresholds and are none, so whoever sets one is told, not obeyed.
var formerNames = map[string]string{
	"rndv_eager_limit":          "min_send_size",
	"rdma_pipeline_send_length": "min_rdma_size",
	"rdma_pipeline_frag_size":   "max_rdma_size",
}

// FormerNames lists the old names, for which ParseSettings gives the new ones in an error.
func FormerNames() []string { return slices.Sorted(maps.Values(formerNames)) }

// ParseSettings checks values, given by name without Prefix. A parameter that is
// missing or empty has its default. The network parameters take theirs from the values
// named btl_tcp_if_include, btl_tcp_if_exclude, btl_tcp_port_min_v4 and btl_tcp_port_range_v4.
func ParseSettings(values map[string]string) (Settings, error) { return parseSettings(values) }

// parseSettings lets through the further names given.
func parseSettings(values map[string]string, names ...string) (Settings, error) {
	var s Settings
	for _, p := range parameters {
		names = append(names, p.Name)
		if former, ok := formerNames[p.Name]; ok && values[former] != "" {
			return Settings{}, fmt.Errorf("%s%s: this name is no longer in use: set %s instead (%s)", Prefix, former, p.Name, p.Help)
		}
		value := strings.TrimSpace(values[p.Name])
		if value == "" {
			value = p.Default
		}
		if err := p.set(&s, value); err != nil {
			return Settings{}, fmt.Errorf("%s%s: %w", Prefix, p.Name, err)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if !slices.Contains(names, name) && !slices.Contains(FormerNames(), name) && !slices.Contains(tcpNames, name) {
			return Settings{}, fmt.Errorf("%s%s: no such parameter; there are %s", Prefix, name, strings.Join(names, ", "))
		}
	}
	s.PipelineFragSize = min(s.PipelineFragSize, s.PutLimit)
	s.MinPipelineSize = max(s.MinPipelineSize, s.EagerLimit+s.PipelineSendLength)
	switch {
	case len(s.ifInclude) > 0 && len(s.ifExclude) > 0:
		return Settings{}, errors.New(Prefix + "if_include and if_exclude are both set: set only one")
	case s.requireShm && len(s.backends) == 0:
		return Settings{}, errors.New(Prefix + "require_shm is set, but backends is none: change one")
	}
	s.inheritFromTCP(values)
	if s.portRange != 0 && s.portMin == 0 {
		return Settings{}, errors.New(Prefix + "port_range counts from port_min: set that too")
	}
	return s, nil
}

func parseMaxSendSize(s *Settings, text string) error {
	if strings.EqualFold(text, "auto") {
		s.MaxSendSize, s.MaxSendSizeOnTCP = 32<<10, 254<<10 // four of the kernel's largest packets, and no small fifth
		return nil
	}
	if err := parseSize(&s.MaxSendSize, text, minFragment, link.MaxMessage); err != nil {
		return fmt.Errorf("%w; or auto", err)
	}
	s.MaxSendSizeOnTCP = s.MaxSendSize
	return nil
}

func parseRingSize(size *int, text string) error {
	if err := parseSize(size, text, link.MinRingSize, ringbuf.MaxSize); err != nil {
		return err
	}
	if ringbuf.CheckSize(*size) != nil {
		below := link.MinRingSize
		for 2*below < *size {
			below *= 2
		}
		return fmt.Errorf("%s is not a power of two: use %dk or %dk", text, below>>10, below>>9)
	}
	return nil
}
