package btl

import (
	"slices"
	"strconv"
	"strings"
)

// A site with a firewall tells Open MPI's tcp BTL which interfaces and ports get
// through. These are the names under which it does so.
const (
	tcpPrefix    = "btl_tcp_"
	tcpIfInclude = tcpPrefix + "if_include"
	tcpIfExclude = tcpPrefix + "if_exclude"
	tcpPortMin   = tcpPrefix + "port_min_v4"
	tcpPortRange = tcpPrefix + "port_range_v4"
)

var tcpNames = []string{tcpIfInclude, tcpIfExclude, tcpPortMin, tcpPortRange}

// tcpFirstPort is where the tcp BTL's range starts if only its length is given.
const tcpFirstPort = 1024

// inheritFromTCP takes the tcp BTL's interfaces and ports where xensock has been given none of its own.
func (s *Settings) inheritFromTCP(values map[string]string) {
	value := func(name string) string { return strings.TrimSpace(values[name]) }
	if len(s.ifInclude)+len(s.ifExclude) == 0 {
		s.ifInclude = tcpSelectors(value(tcpIfInclude))
		if len(s.ifInclude) == 0 {
			s.ifExclude = tcpSelectors(value(tcpIfExclude))
		}
		s.tcpInterfaces = len(s.ifInclude)+len(s.ifExclude) > 0
	}
	if value("port_min") != "" || value(tcpPortMin)+value(tcpPortRange) == "" {
		return
	}
	s.tcpPorts = true
	s.portMin = tcpPort(value(tcpPortMin), tcpFirstPort)
	if s.portMin != 0 && s.portRange == 0 {
		s.portRange = tcpPort(value(tcpPortRange), 0)
	}
}

// tcpPort gives fallback for a value that makes no sense. It is for the tcp BTL to complain of that.
func tcpPort(text string, fallback uint32) uint32 {
	number, err := strconv.ParseUint(text, 10, 16)
	if err != nil {
		return fallback
	}
	return uint32(number)
}

// tcpSelectors skips an entry that makes no sense, as the tcp BTL does after a warning of its own.
func tcpSelectors(text string) (list []selector) {
	for _, word := range splitList(text) {
		_ = parseSelectors(&list, word)
	}
	return list
}

// tcpAllows reads the lists as the tcp BTL does. It excludes whole interfaces, and an
// excluded name stands for all that begin with it.
func (s Settings) tcpAllows(a address, all []address) bool {
	// The lists are meant for traffic between machines, and a job that may have none must not fail over them.
	if a.ip.IsLoopback() && s.ranks == s.localRanks {
		return true
	}
	if len(s.ifInclude) > 0 {
		return a.in(s.ifInclude)
	}
	byName := slices.ContainsFunc(s.ifExclude, func(e selector) bool { return strings.HasPrefix(a.device, e.name) })
	byNetwork := slices.ContainsFunc(all, func(other address) bool { return other.device == a.device && other.in(s.ifExclude) })
	return !byName && !byNetwork
}
