package steer

import (
	"encoding/binary"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"
)

// The programs are written in instructions, so that building needs no clang. R6
// holds the context throughout, and R7 to R9 survive calls. They assume a
// little-endian machine, as the rest of xensock does.

// The layouts of endpoint and note.
const (
	addrSize     = 16
	ipv4InAddr   = 12
	endpointSize = addrSize + 4
	noteOrigin   = endpointSize
	noteFresh    = 2 * endpointSize
	noteSize     = noteFresh + 4
)

// Offsets in the structs of linux/bpf.h, which never change.
const (
	addrUserIP4, addrUserIP6, addrUserPort, addrProtocol, addrSocket = 4, 8, 24, 36, 64 // bpf_sock_addr

	sockDevice, sockMark, sockSourceIP4, sockSourceIP6 = 0, 16, 24, 28 // bpf_sock

	opsOp, opsFamily, opsSocket               = 0, 20, 184 // bpf_sock_ops
	opsRemoteIP4, opsRemoteIP6, opsRemotePort = 24, 32, 64
	opsLocalIP4, opsLocalIP6, opsLocalPort    = 28, 48, 68
)

// Words of addresses, as the machine loads them.
var (
	mappedWord    = wordOf(0, 0, 0xff, 0xff)
	loopback4Word = wordOf(127, 0, 0, 1)
	loopback6Word = wordOf(0, 0, 0, 1)
)

func wordOf(b ...byte) int32 { return int32(binary.LittleEndian.Uint32(b)) }

type family int

const ipv4, ipv6 family = unix.AF_INET, unix.AF_INET6

type code = asm.Instructions

// A place is memory: a register and an offset from it.
type place struct {
	base   asm.Register
	offset int16
}

func stack(offset int16) place   { return place{asm.RFP, offset} }
func context(offset int16) place { return place{asm.R6, offset} }

func (p place) plus(n int16) place { return place{p.base, p.offset + n} }

func (p place) load(r asm.Register) asm.Instruction {
	return asm.LoadMem(r, p.base, p.offset, asm.Word)
}

func (p place) store(r asm.Register) asm.Instruction {
	return asm.StoreMem(p.base, p.offset, r, asm.Word)
}

// set goes through a register, as a context takes no immediate.
func (p place) set(word int32) code { return code{asm.Mov.Imm32(asm.R1, word), p.store(asm.R1)} }

func (p place) address(r asm.Register) code {
	return code{asm.Mov.Reg(r, p.base), asm.Add.Imm(r, int32(p.offset))}
}

func move(to, from place, size int16) (c code) {
	for i := int16(0); i < size; i += 4 {
		c = append(c, from.plus(i).load(asm.R1), to.plus(i).store(asm.R1))
	}
	return c
}

// loadAddr copies whichever of two fields the family uses, in an endpoint's form.
func (f family) loadAddr(to, ip4, ip6 place) code {
	if f == ipv6 {
		return move(to, ip6, addrSize)
	}
	return slices.Concat(to.set(0), to.plus(4).set(0), to.plus(8).set(mappedWord), move(to.plus(ipv4InAddr), ip4, 4))
}

// movePort turns host order into network order, or back.
func movePort(to, from place) code {
	return code{from.load(asm.R1), asm.HostTo(asm.BE, asm.R1, asm.Half), to.store(asm.R1)}
}

func label(name string, c code) code {
	c[0] = c[0].WithSymbol(name)
	return c
}

// whole adds the start, and the end "done", which lets the call go on.
func whole(parts ...code) code {
	return slices.Concat(code{asm.Mov.Reg(asm.R6, asm.R1)}, slices.Concat(parts...), label("done", code{asm.Mov.Imm(asm.R0, 1), asm.Return()}))
}

// onKey calls a helper that takes a map and a key.
func onKey(helper asm.BuiltinFunc, m *ebpf.Map, key place) code {
	return append(key.address(asm.R2), asm.LoadMapPtr(asm.R1, m.FD()), helper.Call())
}

// findNote points R9 at the note of the socket in R8, or is done.
func (h *Hooks) findNote(flags int32) code {
	return code{
		asm.LoadMapPtr(asm.R1, h.notes.FD()), asm.Mov.Reg(asm.R2, asm.R8), asm.Mov.Imm(asm.R3, 0), asm.Mov.Imm(asm.R4, flags),
		asm.FnSkStorageGet.Call(), asm.JEq.Imm(asm.R0, 0, "done"), asm.Mov.Reg(asm.R9, asm.R0),
	}
}

var theNote = place{asm.R9, 0}

// redirect is the program for connect. A socket that it redirects is bound to the
// address that it would have got, so that getsockname needs no help.
func (h *Hooks) redirect(f family, network uint64, doors Doors) code {
	destination, bound, sockaddr := stack(-24), stack(-40), stack(-72)
	source, socket := place{asm.R7, 0}, place{asm.R8, 0}

	var compare, unbound code
	for i := int16(0); i < addrSize; i += 4 {
		compare = append(compare, bound.plus(i).load(asm.R1), source.plus(i).load(asm.R2), asm.JNE.Reg(asm.R1, asm.R2, "bind"))
		if f == ipv6 || i == ipv4InAddr {
			unbound = append(unbound, bound.plus(i).load(asm.R1), asm.JNE.Imm(asm.R1, 0, "done"))
		}
	}
	door := func(port uint16) code {
		return code{asm.Mov.Imm(asm.R1, int32(port)), asm.HostTo(asm.BE, asm.R1, asm.Half), context(addrUserPort).store(asm.R1)}
	}
	fill, size := slices.Concat(move(sockaddr.plus(4), source.plus(ipv4InAddr), 4), sockaddr.plus(8).set(0), sockaddr.plus(12).set(0)), unix.SizeofSockaddrInet4
	rewrite := slices.Concat(context(addrUserIP4).set(loopback4Word), door(doors.IPv4))
	if f == ipv6 {
		to := context(addrUserIP6)
		fill, size = slices.Concat(sockaddr.plus(4).set(0), move(sockaddr.plus(8), source, addrSize), sockaddr.plus(24).set(0)), unix.SizeofSockaddrInet6
		rewrite = slices.Concat(
			code{to.load(asm.R1), asm.JNE.Imm(asm.R1, 0, "native")}, // no routed IPv6 address begins with zeros
			to.plus(ipv4InAddr).set(loopback4Word), door(doors.IPv4), code{asm.Ja.Label("done")},
			label("native", to.set(0)), to.plus(4).set(0), to.plus(8).set(0), to.plus(12).set(loopback6Word), door(doors.IPv6))
	}
	return whole(
		code{
			context(addrProtocol).load(asm.R1), asm.JNE.Imm(asm.R1, unix.IPPROTO_TCP, "done"),
			asm.Mov.Reg(asm.R1, asm.R6), asm.FnGetNetnsCookie.Call(),
			asm.LoadImm(asm.R1, int64(network), asm.DWord), asm.JNE.Reg(asm.R0, asm.R1, "done"),
		},
		f.loadAddr(destination, context(addrUserIP4), context(addrUserIP6)),
		movePort(destination.plus(addrSize), context(addrUserPort)),
		onKey(asm.FnMapLookupElem, h.routes, destination),
		code{
			asm.JEq.Imm(asm.R0, 0, "done"), asm.Mov.Reg(asm.R7, asm.R0),
			// A socket with a device or a mark has asked for a route of its own.
			asm.LoadMem(asm.R8, asm.R6, addrSocket, asm.DWord),
			socket.plus(sockDevice).load(asm.R1), asm.JNE.Imm(asm.R1, 0, "done"),
			socket.plus(sockMark).load(asm.R1), asm.JNE.Imm(asm.R1, 0, "done"),
		},
		f.loadAddr(bound, socket.plus(sockSourceIP4), socket.plus(sockSourceIP6)),
		compare, code{asm.Ja.Label("note")},

		// This fails for a socket that has a port, but no address.
		label("bind", unbound), sockaddr.set(int32(f)), fill, sockaddr.address(asm.R2),
		code{asm.Mov.Reg(asm.R1, asm.R6), asm.Mov.Imm(asm.R3, int32(size)), asm.FnBind.Call(), asm.JNE.Imm32(asm.R0, 0, "done")},

		label("note", h.findNote(unix.BPF_SK_STORAGE_GET_F_CREATE)),
		move(theNote, destination, endpointSize), theNote.plus(noteFresh).set(1),
		rewrite)
}

// handOver is the sockops program. A note waits in pending, under the two ends of
// its connection, for the socket that accepts.
func (h *Hooks) handOver() code {
	key := stack(-2 * endpointSize)
	connector, acceptor := key, key.plus(endpointSize)
	ends := func(name string, local, remote place) code {
		both := func(f family) code {
			return slices.Concat(f.loadAddr(local, context(opsLocalIP4), context(opsLocalIP6)), f.loadAddr(remote, context(opsRemoteIP4), context(opsRemoteIP6)))
		}
		return slices.Concat(
			code{context(opsFamily).load(asm.R1), asm.JEq.Imm(asm.R1, int32(ipv6), name+" ipv6")},
			both(ipv4), code{asm.Ja.Label(name + " ports")},
			label(name+" ipv6", both(ipv6)),
			label(name+" ports", move(local.plus(addrSize), context(opsLocalPort), 4)),
			// This port is in network order, and a whole word wide.
			code{context(opsRemotePort).load(asm.R1), asm.HostTo(asm.BE, asm.R1, asm.Word), remote.plus(addrSize).store(asm.R1)})
	}
	return whole(
		code{
			asm.LoadMem(asm.R8, asm.R6, opsSocket, asm.DWord), asm.JEq.Imm(asm.R8, 0, "done"),
			context(opsOp).load(asm.R1),
			asm.JEq.Imm(asm.R1, unix.BPF_SOCK_OPS_PASSIVE_ESTABLISHED_CB, "accept"),
			asm.JNE.Imm(asm.R1, unix.BPF_SOCK_OPS_TCP_CONNECT_CB, "done"),
		},
		h.findNote(0),
		code{
			theNote.plus(noteFresh).load(asm.R1), asm.JNE.Imm(asm.R1, 0, "connect"),
			asm.LoadMapPtr(asm.R1, h.notes.FD()), asm.Mov.Reg(asm.R2, asm.R8), asm.FnSkStorageDelete.Call(), asm.Ja.Label("done"),
		},
		label("connect", ends("connect", connector, acceptor)),
		theNote.plus(noteFresh).set(0), move(theNote.plus(noteOrigin), connector, endpointSize),
		code{asm.Mov.Reg(asm.R3, asm.R9), asm.Mov.Imm(asm.R4, unix.BPF_ANY)},
		onKey(asm.FnMapUpdateElem, h.pending, key), code{asm.Ja.Label("done")},

		label("accept", ends("accept", acceptor, connector)),
		onKey(asm.FnMapLookupElem, h.pending, key),
		code{asm.JEq.Imm(asm.R0, 0, "done"), asm.Mov.Reg(asm.R7, asm.R0)},
		h.findNote(unix.BPF_SK_STORAGE_GET_F_CREATE), move(theNote, place{asm.R7, 0}, noteSize),
		onKey(asm.FnMapDeleteElem, h.pending, key))
}

// showPeer is the program for getpeername.
func (h *Hooks) showPeer(f family) code {
	address := move(context(addrUserIP4), theNote.plus(ipv4InAddr), 4)
	if f == ipv6 {
		address = move(context(addrUserIP6), theNote, addrSize)
	}
	return whole(code{asm.LoadMem(asm.R8, asm.R6, addrSocket, asm.DWord)}, h.findNote(0), address, movePort(context(addrUserPort), theNote.plus(addrSize)))
}
