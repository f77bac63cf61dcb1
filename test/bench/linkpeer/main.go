// Command linkpeer is one end of links between two Xen guests, with no MPI, for
// the benchmark and the tests.
//
//	linkpeer time  RANK FILE RING   does what ../testdata/vchan.c does
//	linkpeer churn RANK FILE COUNT  opens, uses and closes COUNT links
//
// Rank 0 leaves its address record in FILE, where rank 1 looks for it.
package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/internal/link/rings"
	"github.com/xensock/xensock/internal/node"
	"github.com/xensock/xensock/internal/testkit/linktest"
	"github.com/xensock/xensock/modex"
)

type end struct {
	first  bool
	file   string
	config node.Config
}

func main() {
	// An end that polls must not keep its link's goroutine from running.
	runtime.GOMAXPROCS(2)
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "linkpeer:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	modes := map[string]func(end, int) error{"time": end.time, "churn": end.churn}
	if len(args) != 4 || modes[args[0]] == nil {
		return errors.New("usage: linkpeer time|churn 0|1 FILE NUMBER")
	}
	number, err := strconv.Atoi(args[3])
	if err != nil {
		return err
	}
	backend, err := grant.OpenXen()
	if err != nil {
		return err
	}
	defer backend.Close()
	return modes[args[0]](end{args[1] == "0", args[2], node.Config{Polled: true, Config: link.Config{
		Backends: linktest.Fixed{backend}, RingSize: rings.MinSize, PeerTimeout: time.Minute, RequireShared: true,
	}}}, number)
}

// listen starts rank 0, and publishes its record.
func (e end) listen() (*node.Node, error) {
	host, err := os.Hostname()
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp4", host+":0")
	if err != nil {
		return nil, err
	}
	e.config.Listeners = []net.Listener{listener}
	e.config.Self = modex.Record{Host: host, Addrs: []netip.AddrPort{listener.Addr().(*net.TCPAddr).AddrPort()}}
	record, err := e.config.Self.Pack()
	if err != nil {
		return nil, err
	}
	if err := errors.Join(os.WriteFile(e.file+".new", record, 0o644), os.Rename(e.file+".new", e.file)); err != nil {
		return nil, err
	}
	return node.New(e.config)
}

func (e end) awaitRecord() (modex.Record, error) {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
		if packed, err := os.ReadFile(e.file); err == nil {
			return modex.Unpack(packed, e.file)
		} else if time.Now().After(deadline) {
			return modex.Record{}, err
		}
	}
}

// width is how many links are open at once. Under emulation one mostly waits.
const width = 10

// withLinks calls use for each of count links, and closes it.
func (e end) withLinks(count int, use func(*link.Link) error) error {
	links, failed := errgroup.WithContext(context.Background())
	links.SetLimit(width)
	open := e.call
	if e.first {
		open = e.answer
	}
	return errors.Join(open(failed, links, count, use), links.Wait())
}

func (e end) call(failed context.Context, links *errgroup.Group, count int, use func(*link.Link) error) error {
	peer, err := e.awaitRecord()
	for rank := 1; rank <= count && err == nil && failed.Err() == nil; rank++ {
		e.config.Self.Process.Rank = uint32(rank)
		var n *node.Node
		if n, err = node.New(e.config); err == nil {
			links.Go(func() error { return errors.Join(use(n.Peer(peer).Link), n.Close(context.Background())) })
		}
	}
	return err
}

func (e end) answer(failed context.Context, links *errgroup.Group, count int, use func(*link.Link) error) error {
	n, err := e.listen()
	for ; count > 0 && err == nil && failed.Err() == nil; count-- {
		l := n.Arrival()
		for deadline := time.Now().Add(time.Minute); l == nil; l = n.Arrival() {
			time.Sleep(20 * time.Millisecond)
			if time.Now().After(deadline) {
				return errors.New("nobody has called for a minute")
			}
		}
		links.Go(func() error { return errors.Join(use(l.Link), l.Close(context.Background())) })
	}
	return err
}
