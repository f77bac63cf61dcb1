// Package redirect is the relay's part in the kernel: eBPF programs that send chosen
// TCP connections to a local port, and show programs the peer that they expect.
//
// It all rests on a note, kept in a socket's eBPF storage, which names the peer to show:
//
//	connect      notes the destination, and puts one of the relay's listeners in its place
//	sockops      copies the note from a connecting socket to the one that accepts it
//	getpeername  answers from the note, for accept too
//
// So the relay learns from a note where a caller was going, and tells a server
// by a note who is calling. Nothing is pinned: the kernel drops programs, maps
// and notes with this process's descriptors.
package redirect

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"syscall"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

const (
	maxRoutes = 1 << 16
	// maxPending notes can be on their way, each for the time of a local handshake.
	maxPending = 1 << 14
)

// An endpoint is an address, with IPv4 mapped, and a port in host order.
type endpoint struct {
	Addr [16]byte
	Port uint32
}

func endpointOf(a netip.AddrPort) endpoint { return endpoint{a.Addr().As16(), uint32(a.Port())} }

func (e endpoint) addrPort() netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom16(e.Addr).Unmap(), uint16(e.Port))
}

type note struct {
	Peer   endpoint // what getpeername is to say
	Origin endpoint // of the socket that connected
	// Fresh is 1 until the socket connects. A note that is older than that is left
	// from an earlier connection of the socket, and is dropped.
	Fresh uint32
}

// Listeners are the ports on 127.0.0.1 and ::1 to which connections are sent.
type Listeners struct{ IPv4, IPv6 uint16 }

// Hooks are the loaded programs. They act on the caller's network namespace alone.
type Hooks struct {
	routes, notes, pending *ebpf.Map
	connect                []program
	resources              closers
}

type program struct {
	*ebpf.Program
	attach ebpf.AttachType
}

// Load loads the programs, and attaches those that deal in notes to the cgroup
// root. No connection is redirected before Attach and Route.
func Load(root string, listeners Listeners) (*Hooks, error) {
	h := new(Hooks)
	if err := h.load(root, listeners); err != nil {
		h.Close()
		return nil, err
	}
	return h, nil
}

func (h *Hooks) load(root string, listeners Listeners) error {
	network, err := networkCookie()
	if err != nil {
		return err
	}
	// The kernel wants types for socket storage, but only checks their sizes.
	word := &btf.Int{Name: "int", Size: 4, Encoding: btf.Signed}
	for target, spec := range map[**ebpf.Map]*ebpf.MapSpec{
		&h.routes:  {Name: "xs_routes", Type: ebpf.Hash, KeySize: endpointSize, ValueSize: addrSize, MaxEntries: maxRoutes, Flags: unix.BPF_F_NO_PREALLOC},
		&h.pending: {Name: "xs_pending", Type: ebpf.LRUHash, KeySize: 2 * endpointSize, ValueSize: noteSize, MaxEntries: maxPending},
		&h.notes: {Name: "xs_notes", Type: ebpf.SkStorage, KeySize: 4, ValueSize: noteSize, Flags: unix.BPF_F_NO_PREALLOC,
			Key: word, Value: &btf.Array{Index: word, Type: word, Nelems: noteSize / 4}},
	} {
		if *target, err = ebpf.NewMap(spec); err != nil {
			return explain(fmt.Sprintf("eBPF maps of type %v", spec.Type), err)
		}
		h.resources = append(h.resources, *target)
	}
	var everywhere []program
	for _, p := range []struct {
		list   *[]program
		name   string
		kind   ebpf.ProgramType
		attach ebpf.AttachType
		code   asm.Instructions
	}{
		{&h.connect, "connect4", ebpf.CGroupSockAddr, ebpf.AttachCGroupInet4Connect, h.redirect(ipv4, network, listeners)},
		{&h.connect, "connect6", ebpf.CGroupSockAddr, ebpf.AttachCGroupInet6Connect, h.redirect(ipv6, network, listeners)},
		{&everywhere, "sockops", ebpf.SockOps, ebpf.AttachCGroupSockOps, h.copyNote()},
		{&everywhere, "getpeername4", ebpf.CGroupSockAddr, ebpf.AttachCgroupInet4GetPeername, h.getpeername(ipv4)},
		{&everywhere, "getpeername6", ebpf.CGroupSockAddr, ebpf.AttachCgroupInet6GetPeername, h.getpeername(ipv6)},
	} {
		loaded, err := ebpf.NewProgram(&ebpf.ProgramSpec{Name: "xs_" + p.name, Type: p.kind, AttachType: p.attach, Instructions: p.code, License: "BSD"})
		if err != nil {
			return explain("eBPF programs for a cgroup's "+p.name, err)
		}
		h.resources = append(h.resources, loaded)
		*p.list = append(*p.list, program{loaded, p.attach})
	}
	attached, err := attach(root, everywhere)
	h.resources = append(h.resources, attached)
	return err
}

// closers closes several things, the last one first.
type closers []io.Closer

func (c closers) Close() (err error) {
	for _, closer := range slices.Backward(c) {
		err = errors.Join(err, closer.Close())
	}
	return err
}

// attach attaches programs to a cgroup. It uses eBPF links and no older interface, since only
// links end with the process.
func attach(cgroup string, programs []program) (closers, error) {
	fd, err := openCgroup(cgroup)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	var links closers
	for _, p := range programs {
		l, err := link.AttachRawLink(link.RawLinkOptions{Target: fd, Program: p.Program, Attach: p.attach})
		if err != nil {
			links.Close()
			return nil, explain("eBPF links to the cgroup "+cgroup, err)
		}
		links = append(links, l)
	}
	return links, nil
}

// Attach applies the routes to sockets that are made in a cgroup, or below it,
// until the result is closed.
func (h *Hooks) Attach(cgroup string) (io.Closer, error) { return attach(cgroup, h.connect) }

// Route redirects connections to a destination, if they can come from source.
func (h *Hooks) Route(to netip.AddrPort, source netip.Addr) error {
	return h.routes.Put(endpointOf(to), source.As16())
}

// Unroute undoes Route.
func (h *Hooks) Unroute(to netip.AddrPort) error { return h.routes.Delete(endpointOf(to)) }

// OriginalEnds returns the ends that a redirected connection would have had. It fails for a
// caller that connected to the relay's listener by itself.
func (h *Hooks) OriginalEnds(accepted syscall.RawConn) (from, to netip.AddrPort, err error) {
	var n note
	controlErr := accepted.Control(func(fd uintptr) { err = h.notes.Lookup(uint32(fd), &n) })
	return n.Origin.addrPort(), n.Peer.addrPort(), errors.Join(controlErr, err)
}

// SetPeer makes the local server that a socket is about to connect to see
// caller as its peer.
func (h *Hooks) SetPeer(socket uintptr, caller netip.AddrPort) error {
	return h.notes.Put(uint32(socket), note{Peer: endpointOf(caller), Fresh: 1})
}

// Close detaches what Load attached.
func (h *Hooks) Close() error { return h.resources.Close() }
