// Package rendezvous decides where and with which key the ranks of a Go job meet to
// exchange their cards. The exchange itself is modex.Meeting.
package rendezvous

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/xensock/xensock/internal/rank/launch"
	"github.com/xensock/xensock/internal/rank/listen"
	"github.com/xensock/xensock/internal/rank/params"
	"github.com/xensock/xensock/modex"
)

// Unless it is given one, rank 0 takes the first free port of a few that follow
// from the job's name. They lie below those that Linux hands out by itself.
const (
	meetingPorts     = 8
	firstMeetingPort = 20000
	meetingPortSpan  = 12000
)

const addressParameter = params.Prefix + params.Rendezvous

// Config is what one rank knows before it meets the others.
type Config struct {
	params.Settings
	Job launch.Job
	// Each of these is optional, and overrides what follows from Job.
	Address, Key string
	Listener     net.Listener
}

// Meet hands in this rank's card, and returns those of all ranks.
func (c Config) Meet(ctx context.Context, card []byte) ([][]byte, error) {
	if c.PeerTimeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, c.PeerTimeout, fmt.Errorf("%w after %v (start all ranks, and check %s, if_include, peer_timeout and the firewall)",
			context.DeadlineExceeded, c.PeerTimeout, addressParameter))
		defer cancel()
	}
	if c.Job.Size <= 1 {
		return modex.Meeting{Rank: c.Job.Rank, Size: c.Job.Size, Card: card}.Serve(ctx)
	}
	key, err := c.jobKey()
	if err != nil {
		return nil, err
	}
	cards, err := c.meetWith(ctx, key, card)
	if errors.Is(err, modex.ErrKey) {
		return nil, fmt.Errorf("%w (%s)", err, key.advice)
	}
	return cards, err
}

func (c Config) meetWith(ctx context.Context, key jobKey, card []byte) ([][]byte, error) {
	m := modex.Meeting{Job: c.Job.Name, Key: key.secret, KeyGrace: key.grace, Rank: c.Job.Rank, Size: c.Job.Size, Card: card}
	if c.Job.Rank == 0 && c.Listener != nil {
		// An address that is not host:port is not taken for loopback.
		addr := c.Listener.Addr().String()
		host, _, _ := net.SplitHostPort(addr)
		if err := key.allows(cmp.Or(host, addr)); err != nil {
			return nil, err
		}
		return m.Serve(ctx, c.Listener)
	}
	loc, err := c.locate()
	if err != nil {
		return nil, err
	}
	// Rank 0 checks these too, so as not to wait for ranks that refuse to call.
	if err := key.allows(loc.hosts...); err != nil {
		return nil, err
	}
	if c.Job.Rank != 0 {
		control := func(_, addr string, _ syscall.RawConn) error { return c.mayCall(addr, loc.own) }
		return m.Attend(ctx, &net.Dialer{Control: control}, loc.dialAddrs()...)
	}
	for _, ip := range loc.listenAddrs() {
		if err := key.allows(ip.String()); err != nil {
			return nil, err
		}
	}
	listeners, err := c.listenAt(loc)
	if err != nil {
		return nil, err
	}
	return m.Serve(ctx, listeners...)
}

// A location says where rank 0 may be found.
type location struct {
	own   []netip.Addr // This host's addresses that may be used.
	exact netip.Addr   // The one address of rank 0, if the user gave it.
	hosts []string
	ports []uint16
}

func (c Config) locate() (location, error) {
	own, err := listen.Addresses(c.Settings)
	if err != nil {
		return location{}, err
	}
	// Rank 0 may be on this host, whatever its name resolves to. Loopback is preferred.
	here := own[max(slices.IndexFunc(own, netip.Addr.IsLoopback), 0)]
	loc := location{own: own, hosts: append([]string{here.String()}, c.Job.Hosts...), ports: c.ports()}
	switch {
	case c.Address != "":
		err = loc.override(c.Address)
	case c.Job.OneHost:
		loc.own = []netip.Addr{here}
		loc.hosts = loc.hosts[:1]
	case c.Job.Hidden:
		err = fmt.Errorf("this mpirun does not tell the other ranks where rank 0 is: set %s to this host's name, or run mpirun here", addressParameter)
	}
	return loc, err
}

func (c Config) ports() (ports []uint16) {
	lowest := firstMeetingPort + crc32.ChecksumIEEE([]byte(c.Job.Name))%meetingPortSpan
	highest := lowest + meetingPorts - 1
	// Links take their ports from the bottom of a range, so the rendezvous starts at the top.
	if c.PortMin != 0 {
		lowest, highest = c.PortMin, listen.LastPort(c.Settings)
	}
	// The ranks of two nameless jobs could not tell which rank 0 is theirs.
	if c.Job.Name == "" {
		lowest = highest
	}
	for port := highest; port >= lowest && len(ports) < meetingPorts; port-- {
		ports = append(ports, uint16(port))
	}
	return ports
}

// override takes host, host:port or :port.
func (loc *location) override(address string) error {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		host = strings.Trim(address, "[]")
	} else {
		number, err := strconv.ParseUint(port, 10, 16)
		if err != nil || number == 0 {
			return fmt.Errorf("the rendezvous address %q has no port from 1 to %d: write host, host:port or :port", address, math.MaxUint16)
		}
		loc.ports = []uint16{uint16(number)}
	}
	if strings.EqualFold(host, "localhost") {
		host = "127.0.0.1"
	}
	// If host is a name, ip is the zero Addr.
	ip, _ := netip.ParseAddr(host)
	if host == "" || ip.IsUnspecified() {
		return nil
	}
	here := loc.hosts[0]
	loc.hosts = []string{host}
	loc.exact = ip
	// Debian resolves a host's own name to an address that no interface has.
	if name, _ := os.Hostname(); strings.EqualFold(name, host) && !ip.IsValid() {
		loc.hosts = append(loc.hosts, here)
	}
	return nil
}

func (loc location) dialAddrs() (addrs []string) {
	for _, port := range loc.ports {
		for _, host := range loc.hosts {
			addr := net.JoinHostPort(host, strconv.Itoa(int(port)))
			if !slices.Contains(addrs, addr) {
				addrs = append(addrs, addr)
			}
		}
	}
	return addrs
}

func (loc location) listenAddrs() []netip.Addr {
	if loc.exact.IsValid() {
		return []netip.Addr{loc.exact}
	}
	return loc.own
}

// mayCall allows an address if the way to it starts at one of own.
func (c Config) mayCall(addr string, own []netip.Addr) error {
	if len(c.IfInclude)+len(c.IfExclude) == 0 {
		return nil
	}
	// This looks the route up, and sends nothing.
	conn, err := net.Dial("udp", addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	from := conn.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap()
	if !slices.Contains(own, from) {
		return fmt.Errorf("%sif_include or if_exclude rules out the way there, from %v", params.Prefix, from)
	}
	return nil
}

// listenAt takes the first port that is free on all addresses.
func (c Config) listenAt(loc location) (listeners []net.Listener, err error) {
	if loc.exact.IsValid() {
		if err := c.mayCall(netip.AddrPortFrom(loc.exact, loc.ports[0]).String(), loc.own); err != nil {
			return nil, fmt.Errorf("cannot listen on %v: %w", loc.exact, err)
		}
	}
	for _, port := range loc.ports {
		listeners, err = listen.On(params.Settings{PortMin: uint32(port), PortRange: 1}, loc.listenAddrs())
		if !errors.Is(err, listen.ErrNoPort) {
			return listeners, err
		}
	}
	return nil, fmt.Errorf("no port of %v is free for the rendezvous: name another in %s", loc.ports, addressParameter)
}
