package node_test

import (
	"bytes"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"

	. "github.com/xensock/xensock/internal/testkit/linktest"
)

// A firewall stands before the listeners of some ends, and harms the flows through it.
type firewall struct {
	t *testing.T
	// allowance gives the bytes that a new flow may carry before harm is done to it.
	allowance func() int64
	// swallowing makes all flows drop their bytes, and stay open.
	swallowing atomic.Bool
	// poisoned makes a flow end where it would carry the poison.
	poisoned atomic.Bool
	cuts     atomic.Int32

	mu    sync.Mutex
	flows []*net.TCPConn
}

const poison = "what a packet filter takes for an attack"

// guard makes an end advertise a port of the firewall.
func (f *firewall) guard(cfg *Setup) {
	front, back := Listen(), cfg.Self.Addrs[0]
	f.t.Cleanup(func() { front.Close() })
	f.t.Cleanup(f.resetAll)
	cfg.Self.Addrs = []netip.AddrPort{front.Addr().(*net.TCPAddr).AddrPort()}
	go func() {
		for outer, err := front.AcceptTCP(); err == nil; outer, err = front.AcceptTCP() {
			inner, err := net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(back))
			if err != nil {
				front.Close()
				outer.Close()
				return
			}
			left := new(atomic.Int64)
			f.mu.Lock()
			left.Store(f.allowance())
			f.flows = append(f.flows, outer, inner)
			f.mu.Unlock()
			go f.carry(inner, outer, left)
			go f.carry(outer, inner, left)
		}
	}()
}

// carry ends the flow with a FIN or a reset once its allowance is used up.
func (f *firewall) carry(to, from *net.TCPConn, left *atomic.Int64) {
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		if f.swallowing.Load() {
			_, _ = io.Copy(io.Discard, from)
			return
		} else if err != nil || f.poisoned.Load() && bytes.Contains(buffer[:n], []byte(poison)) {
			to.Close()
			return
		}
		excess := max(-left.Add(-int64(n)), 0)
		_, _ = to.Write(buffer[:max(int64(n)-excess, 0)])
		if excess > 0 {
			f.cuts.Add(1)
			_ = to.SetLinger(int(excess % 2))
			to.Close()
			return
		}
	}
}

func (f *firewall) resetAll() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, flow := range f.flows {
		_ = flow.SetLinger(0)
		flow.Close()
	}
}

func unlimited() int64 { return 1 << 60 }
