package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/xensock/xensock/btl"
	"github.com/xensock/xensock/internal/base/bytesize"
	"github.com/xensock/xensock/internal/xsbench/measure"
	"github.com/xensock/xensock/internal/xsbench/pair"
	"github.com/xensock/xensock/internal/xsbench/units"
)

// PeerCommand is the subcommand of xsctl that calls ServePeer.
const PeerCommand = "doctor-peer"

// A Peer is another guest, and the way to start xsctl in it.
type Peer struct {
	Host pair.Host
	// Shell is ssh or the like, with its first arguments.
	Shell []string
	// Xsctl is the name or path of that program in the other guest.
	Xsctl string
	// Timeout limits the whole test.
	Timeout time.Duration
}

// MinPeerTimeout is the least Timeout. A quarter of it is the link's least peer_timeout.
const MinPeerTimeout = 4 * time.Second

// A Link is what was measured between this guest and a peer.
type Link struct {
	// Ends has this guest first.
	Ends       [2]measure.Machine `json:"ends"`
	SameKernel bool               `json:"same_kernel"`
	Emulated   bool               `json:"emulated"`
	// Path follows from the link's counts of the timed bytes, and Why is its own reason.
	Path        measure.Path `json:"path"`
	Why         string       `json:"why"`
	SharedBytes uint64       `json:"shm_bytes"`
	TCPBytes    uint64       `json:"tcp_bytes"`
	Xensock     Speed        `json:"xensock"`
	// TCP is that of a plain socket, and zero if none could be connected.
	TCP Speed `json:"tcp,omitzero"`
}

// A Speed has the medians of one transport.
type Speed struct {
	// Latency is one way, in ns.
	Latency   float64 `json:"latency_ns"`
	Bandwidth float64 `json:"bytes_per_second"`
}

const (
	latencySize   = 8
	bandwidthSize = 256 << 10
)

// plans are what both ends go through.
var plans = [...]measure.Plan{
	{Test: measure.Latency, Sizes: []int{latencySize}, Window: 1, Time: time.Second / 2, Compare: true},
	{Test: measure.Bandwidth, Sizes: []int{bandwidthSize}, Window: 8, Time: time.Second / 2, Compare: true},
}

// ServePeer is the other end of the link that Examine makes.
func ServePeer(ctx context.Context, stdin io.Reader, stdout io.Writer) error {
	return pair.ServeRemote(ctx, stdin, stdout, func(ctx context.Context, end measure.End) error {
		for range plans {
			if err := measure.Follow(ctx, end); err != nil {
				return err
			}
		}
		return nil
	})
}

// peer makes a link, as two ranks of a job do, and times it. If that fails, it returns nil
// and a check says why.
func (e checker) peer(ctx context.Context, p Peer) *Link {
	link, err := p.measure(ctx)
	if err != nil {
		e.noLink(p, err)
		return nil
	}
	e.path(link)
	e.speed(link)
	return link
}

func (p Peer) measure(ctx context.Context) (*Link, error) {
	remote := pair.Remote{Shell: p.Shell, Host: p.Host, Command: []string{p.Xsctl, PeerCommand}, Timeout: p.Timeout, MCA: btl.MCA{
		// The link must try shared memory, and must live to tell why it is on TCP.
		"btl":                      string(btl.ModuleXensock),
		btl.Prefix + "require_shm": "false",
		// The link must give up first, since its error names the addresses and the cure.
		btl.Prefix + "peer_timeout": (p.Timeout / 4).String(),
	}}
	var results []measure.Result
	err := remote.Run(ctx, func(ctx context.Context, end measure.End) error {
		for _, plan := range plans {
			result, err := measure.Lead(ctx, end, plan, func(float64) {})
			if err != nil {
				return err
			}
			results = append(results, result)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return linkOf(results[0], results[1]), nil
}

func linkOf(latency, bandwidth measure.Result) *Link {
	route := latency.Route()
	route.Add(bandwidth.Route())
	speed := func(c measure.Contender) Speed {
		s := Speed{Latency: latency.Row(c).Median, Bandwidth: bandwidth.Row(c).BytesPerSecond}
		if s.Latency == 0 || s.Bandwidth == 0 {
			return Speed{}
		}
		return s
	}
	return &Link{
		Ends: latency.Ends, SameKernel: latency.SameKernel, Emulated: latency.Emulated(),
		Path: route.Path(), Why: route.Why, SharedBytes: route.Shared, TCPBytes: route.TCP,
		Xensock: speed(measure.Xensock), TCP: speed(measure.TCP),
	}
}

func (e checker) path(l *Link) {
	why, cure := splitCure(l.Why)
	cure = cmp.Or(cure, "run xsctl doctor in "+l.Ends[1].Host+" too; guests share memory only if they are on one host")
	switch l.Path {
	case measure.OverShared:
		e.ok("path", "shared memory: %s", l.Why)
	case measure.OverBoth:
		e.add(Broken, "path", "partly TCP: "+why, cure)
	case measure.OverTCP:
		e.add(Broken, "path", "TCP: "+why, cure)
	}
	if l.SameKernel {
		e.add(Warning, "peer", "it runs on this kernel, so nothing was tested between guests", "name another guest")
	}
}

func (e checker) speed(l *Link) {
	describe := func(unit units.Unit, own, tcp float64, what string) string {
		text := unit.Format(own) + " " + what
		if tcp != 0 {
			text += "; plain TCP: " + unit.Format(tcp)
		}
		if l.Emulated {
			text += " (emulated)"
		}
		return text
	}
	e.ok("latency", "%s", describe(units.Nanoseconds, l.Xensock.Latency, l.TCP.Latency, "one way, for "+bytesize.Format(latencySize)))
	e.ok("bandwidth", "%s", describe(units.BytesPerSecond, l.Xensock.Bandwidth, l.TCP.Bandwidth, "in messages of "+bytesize.Format(bandwidthSize)))
}

// These are the statuses of a shell that cannot run a command, and cannot find it.
const (
	statusNotExecutable = 126
	statusNotFound      = 127
)

// noLink says why the peer could not be measured.
func (e checker) noLink(p Peer, err error) {
	const (
		name        = "peer"
		sameRelease = "install the same release of xensock in both guests"
	)
	login := strings.Join(p.Shell, " ") + " " + string(p.Host)
	tryLogin := fmt.Sprintf("make %q work, or name another remote shell with --rsh", login+" true")
	start, notStarted := errors.AsType[*pair.StartError](err)
	switch {
	case errors.Is(err, pair.ErrNoShell):
		e.add(Broken, name, err.Error(), "install ssh, or name another remote shell with --rsh")
	case notStarted && (start.Status == statusNotFound || start.Status == statusNotExecutable):
		e.add(Broken, name, fmt.Sprintf("%s cannot be run there: %s", p.Xsctl, start.Stderr), "install xensock there, or give the path of its xsctl with --peer-xsctl")
	case notStarted && strings.Contains(start.Stderr, fmt.Sprintf("unknown command %q", PeerCommand)):
		e.add(Broken, name, "its xsctl is too old for this test", sameRelease)
	case notStarted:
		e.add(Broken, name, fmt.Sprintf("%s has not started xsctl: %v", login, err), tryLogin)
	case errors.Is(err, pair.ErrNoAnswer):
		e.add(Broken, name, fmt.Sprintf("%s has not started xsctl within %v: %v", login, p.Timeout, err), tryLogin+", or raise --timeout")
	case errors.Is(err, pair.ErrVersion):
		e.add(Broken, name, err.Error(), sameRelease)
	case errors.Is(err, context.Canceled):
		e.add(Broken, name, "the test was interrupted", "run it again")
	default:
		e.linkFailed(p, err)
	}
}

func (e checker) linkFailed(p Peer, err error) {
	detail, cure := splitCure(err.Error())
	switch {
	case cure == "" && errors.Is(err, context.DeadlineExceeded):
		detail, cure = fmt.Sprintf("the test has not ended within %v", p.Timeout), "raise --timeout, or try when both guests are idle"
	case cure == "":
		cure = "run xsctl doctor in both guests"
	case errors.Is(err, btl.ErrUnreachable):
		cure += "; export those parameters here as for a job, as in OMPI_MCA_" + btl.Prefix + "port_min=7000"
	}
	e.add(Broken, "link", detail, cure)
}
