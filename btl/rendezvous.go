package btl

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
	"github.com/xensock/xensock/modex"
)

// Unless it is given one, rank 0 takes the first free port of a few that follow
// from the job's name. They lie below those that Linux hands out by itself.
const (
	meetingPorts     = 8
	firstMeetingPort = 20000
	meetingPortSpan  = 12000
)

// A venue is where a job meets.
type venue struct {
	own   []netip.Addr // this host's addresses that may be used
	exact netip.Addr   // the one address of rank 0, if that was given
	hosts []string
	ports []uint16
}

// meet swaps cards with the other ranks.
func (o options) meet(ctx context.Context, job launch.Job, given net.Listener, card []byte) ([][]byte, error) {
	if o.peerTimeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, o.peerTimeout, fmt.Errorf("%w after %v (start all ranks, and check %s%s, if_include, peer_timeout and the firewall)",
			context.DeadlineExceeded, o.peerTimeout, Prefix, rendezvousName))
		defer cancel()
	}
	if job.Size <= 1 {
		return modex.Meeting{Rank: job.Rank, Size: job.Size, Card: card}.Serve(ctx)
	}
	key, err := o.jobKey(job)
	if err != nil {
		return nil, err
	}
	cards, err := o.meetWith(ctx, key, job, given, card)
	if errors.Is(err, modex.ErrKey) {
		return nil, fmt.Errorf("%w (%s)", err, key.advice)
	}
	return cards, err
}

func (o options) meetWith(ctx context.Context, key jobKey, job launch.Job, given net.Listener, card []byte) ([][]byte, error) {
	m := modex.Meeting{Job: job.Name, Key: key.secret, KeyGrace: key.grace, Rank: job.Rank, Size: job.Size, Card: card}
	if job.Rank == 0 && given != nil {
		// An address that is not host:port is not taken for loopback.
		host, _, _ := net.SplitHostPort(given.Addr().String())
		if err := key.allows(cmp.Or(host, given.Addr().String())); err != nil {
			return nil, err
		}
		return m.Serve(ctx, given)
	}
	v, err := o.venue(job)
	if err != nil {
		return nil, err
	}
	// Rank 0 checks these too, so as not to wait for ranks that refuse to call.
	if err := key.allows(v.hosts...); err != nil {
		return nil, err
	}
	if job.Rank != 0 {
		return m.Attend(ctx, &net.Dialer{Control: func(_, addr string, _ syscall.RawConn) error { return o.mayCall(addr, v.own) }}, v.addrs()...)
	}
	for _, ip := range v.listenAddrs() {
		if err := key.allows(ip.String()); err != nil {
			return nil, err
		}
	}
	listeners, err := o.listenFor(v)
	if err != nil {
		return nil, err
	}
	return m.Serve(ctx, listeners...)
}

func (o options) venue(job launch.Job) (v venue, err error) {
	all, err := machineAddresses()
	if err != nil {
		return v, err
	}
	if v.own, err = o.choose(all); err != nil {
		return v, err
	}
	// Rank 0 may be on this host, whatever its name resolves to.
	here := v.own[max(slices.IndexFunc(v.own, netip.Addr.IsLoopback), 0)]
	v.hosts, v.ports = append([]string{here.String()}, job.Hosts...), o.meetingPorts(job.Name)
	switch {
	case o.rendezvous != "":
		return v, v.moveTo(o.rendezvous)
	case job.OneHost:
		v.own, v.hosts = []netip.Addr{here}, v.hosts[:1]
	case job.Hidden:
		return v, fmt.Errorf("this mpirun does not tell the other ranks where rank 0 is: set %s%s to this host's name, or run mpirun here", Prefix, rendezvousName)
	}
	return v, nil
}

func (s Settings) meetingPorts(job string) (ports []uint16) {
	lowest := firstMeetingPort + crc32.ChecksumIEEE([]byte(job))%meetingPortSpan
	highest := lowest + meetingPorts - 1
	// Links take their ports from the bottom of a range.
	if s.portMin != 0 {
		lowest, highest = s.portMin, s.lastPort()
	}
	// The ranks of two nameless jobs could not tell which rank 0 is theirs.
	if job == "" {
		lowest = highest
	}
	for port := highest; port >= lowest && len(ports) < meetingPorts; port-- {
		ports = append(ports, uint16(port))
	}
	return ports
}

// moveTo takes host, host:port or :port.
func (v *venue) moveTo(address string) error {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		host = strings.Trim(address, "[]")
	} else if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
		return fmt.Errorf("the rendezvous address %q has no port from 1 to %d: write host, host:port or :port", address, math.MaxUint16)
	} else {
		v.ports = []uint16{uint16(n)}
	}
	here := v.hosts[0]
	if host == "localhost" {
		host = "127.0.0.1"
	}
	switch ip, err := netip.ParseAddr(host); {
	case host == "" || ip.IsUnspecified():
	case err != nil:
		v.hosts = []string{host}
		// Debian resolves a host's own name to an address that no interface has.
		if own, _ := os.Hostname(); own == host {
			v.hosts = append(v.hosts, here)
		}
	default:
		v.hosts, v.exact = []string{host}, ip
	}
	return nil
}

func (v venue) addrs() (addrs []string) {
	for _, port := range v.ports {
		for _, host := range v.hosts {
			if addr := net.JoinHostPort(host, strconv.Itoa(int(port))); !slices.Contains(addrs, addr) {
				addrs = append(addrs, addr)
			}
		}
	}
	return addrs
}

// listenAddrs are those at which rank 0 listens.
func (v venue) listenAddrs() []netip.Addr {
	if v.exact.IsValid() {
		return []netip.Addr{v.exact}
	}
	return v.own
}

// mayCall allows an address if the way to it starts at one of own.
func (s Settings) mayCall(addr string, own []netip.Addr) error {
	if len(s.ifInclude)+len(s.ifExclude) == 0 {
		return nil
	}
	// This looks the route up, and sends nothing.
	conn, err := net.Dial("udp", addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	if from := conn.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap(); !slices.Contains(own, from) {
		return fmt.Errorf("%sif_include or if_exclude rules out the way there, from %v", Prefix, from)
	}
	return nil
}

// listenFor takes the first port that is free on all addresses.
func (s Settings) listenFor(v venue) (listeners []net.Listener, err error) {
	if v.exact.IsValid() {
		if err := s.mayCall(netip.AddrPortFrom(v.exact, v.ports[0]).String(), v.own); err != nil {
			return nil, fmt.Errorf("cannot listen on %v: %w", v.exact, err)
		}
	}
	for _, port := range v.ports {
		s.portMin, s.portRange = uint32(port), 1
		if listeners, _, err = s.listenOn(v.listenAddrs()); !errors.Is(err, errNoPort) {
			return listeners, err
		}
	}
	return nil, fmt.Errorf("no port of %v is free for the rendezvous: name another in %s%s", v.ports, Prefix, rendezvousName)
}
