package params

import (
	"strconv"

	"github.com/xensock/xensock/internal/base/typed"
)

// A site with a firewall tells Open MPI's tcp BTL which interfaces and ports get
// through. These are the names under which it does so.
const (
	TCPPrefix    = "btl_tcp_"
	tcpIfInclude = TCPPrefix + "if_include"
	tcpIfExclude = TCPPrefix + "if_exclude"
	TCPPortMin   = TCPPrefix + "port_min_v4"
	TCPPortRange = TCPPrefix + "port_range_v4"
)

// TCPNames lists the tcp BTL's parameters that Parse reads.
var TCPNames = []string{tcpIfInclude, tcpIfExclude, TCPPortMin, TCPPortRange}

// tcpFirstPort is where the tcp BTL's range starts if only its length is given.
const tcpFirstPort = 1024

// inheritFromTCP takes the tcp BTL's interfaces and ports where xensock has been given none of its own.
func (s *Settings) inheritFromTCP(values map[string]string) {
	value := func(name string) string { return typed.Unquote(values[name]) }
	if len(s.IfInclude)+len(s.IfExclude) == 0 {
		s.IfInclude = tcpSelectors(value(tcpIfInclude))
		if len(s.IfInclude) == 0 {
			s.IfExclude = tcpSelectors(value(tcpIfExclude))
		}
		s.TCPInterfaces = len(s.IfInclude)+len(s.IfExclude) > 0
	}
	if value("port_min") != "" || value(TCPPortMin)+value(TCPPortRange) == "" {
		return
	}
	s.TCPPorts = true
	s.PortMin = tcpPort(value(TCPPortMin), tcpFirstPort)
	if s.PortMin != 0 && s.PortRange == 0 {
		s.PortRange = tcpPort(value(TCPPortRange), 0)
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
func tcpSelectors(text string) (list []Selector) {
	for _, word := range typed.List(text) {
		_ = parseSelectors(&list, word)
	}
	return list
}
