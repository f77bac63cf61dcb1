//go:build faults

package main

import (
	"net/netip"
	"strings"
	"sync/atomic"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/test/faults"
	"github.com/xensock/xensock/test/internal/sever"
)

// A socketLink is what a process knows of its link to the other socket's process.
type socketLink struct {
	port     atomic.Int32 // the one that the program dials
	resumed  atomic.Int32
	cutAgain atomic.Bool
}

// notePort takes the addresses of the two ends' listeners.
func (p *peer) notePort(own, other string) {
	dialled := own
	if p.Dials {
		dialled = other
	}
	p.socketLink.port.Store(int32(netip.MustParseAddrPort(dialled).Port()))
}

// host is this end's IP address.
func (p *peer) host() string {
	switch {
	case !p.Apart:
		return "127.0.0.1"
	case p.Dials:
		return "10.0.0.1"
	}
	return "10.0.0.2"
}

// plugIn waits for the test to lay the cable.
func (p *peer) plugIn() {
	cable, err := netlink.LinkByName(faults.Cable)
	for ; err != nil; cable, err = netlink.LinkByName(faults.Cable) {
		time.Sleep(5 * time.Millisecond)
	}
	address, err := netlink.ParseAddr(p.host() + "/24")
	must(err)
	must(netlink.AddrAdd(cable, address))
	must(netlink.LinkSetUp(cable))
}

// observeSocket keeps the steps of a reconnection out of the conversation's.
func (p *peer) observeSocket(message string, sent bool) {
	if message != "resume" && message != "resumed" {
		p.observe(message, sent)
		return
	}
	step := "before-" + message
	if sent {
		step = "after-" + message
	}
	if step == "before-resumed" {
		p.socketLink.resumed.Add(1)
	}
	if step == p.Again && !p.socketLink.cutAgain.Swap(true) {
		p.cut(p.Fault)
	}
}

func (s *socket) describe(r *faults.Report) {
	r.Resumed, r.CutAgain = int(s.socketLink.resumed.Load()), s.socketLink.cutAgain.Load()
	if s.conn != nil {
		tcp := s.conn.Status().TCPBytes
		r.TCPSent, r.TCPReceived = tcp.Sent, tcp.Received
	}
}

// cutLinks returns the number of sockets that it has cut.
func (p *peer) cutLinks(fault faults.Fault) (n int) {
	how, _ := fault.OfLink()
	for fd := range descriptors() {
		// The number may be another socket's by now, but that of a copy cannot change hands.
		copied, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			continue
		}
		if p.isLink(copied) && p.cutLink(copied, how) == nil {
			n++
		}
		unix.Close(copied)
	}
	return n
}

func (p *peer) cutLink(fd int, how faults.Fault) error {
	switch {
	case how == faults.Silence:
		return sever.Socket(fd).Silence()
	case how == faults.FIN:
		return unix.Shutdown(fd, unix.SHUT_WR)
	case p.Apart:
		return sever.Socket(fd).Reset()
	}
	return unix.Shutdown(fd, unix.SHUT_RDWR)
}

func (p *peer) isLink(fd int) bool {
	own, _ := unix.Getsockname(fd)
	other, err := unix.Getpeername(fd)
	if err != nil {
		return false
	}
	listenerSide := own
	if p.Dials {
		listenerSide = other
	}
	switch address := listenerSide.(type) {
	case *unix.SockaddrUnix:
		return strings.HasPrefix(address.Name, "@xensock-neighbour-")
	case *unix.SockaddrInet4:
		return address.Port != int(p.socketLink.port.Load())
	}
	return false
}
