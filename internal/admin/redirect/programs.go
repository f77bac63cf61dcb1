package redirect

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

func (p place) address(r asm.Register) code {
	return code{asm.Mov.Reg(r, p.base), asm.Add.Imm(r, int32(p.offset))}
}

// A value is a sequence of 4-byte words. Each is given as the code that leaves it in R1.
type value []code

func constant(words ...int32) (v value) {
	for _, w := range words {
		v = append(v, code{asm.Mov.Imm32(asm.R1, w)})
	}
	return v
}

func (p place) read(size int16) (v value) {
	for i := int16(0); i < size; i += 4 {
		v = append(v, code{p.plus(i).load(asm.R1)})
	}
	return v
}

// swapped turns a word's host order into network order, or back.
func (v value) swapped(size asm.Size) value {
	return value{append(v[0], asm.HostTo(asm.BE, asm.R1, size))}
}

// write stores the last word first. Without CAP_PERFMON, the verifier of Linux 6.1
// refuses the upper half of a stack slot once the lower one has been written.
func (p place) write(parts ...value) (c code) {
	for i, word := range slices.Backward(slices.Concat(parts...)) {
		c = append(append(c, word...), asm.StoreMem(p.base, p.offset+4*int16(i), asm.R1, asm.Word))
	}
	return c
}

// addr reads whichever of two fields the family uses, as an endpoint's address.
func (f family) addr(ip4, ip6 place) value {
	if f == ipv6 {
		return ip6.read(addrSize)
	}
	return append(constant(0, 0, mappedWord), ip4.read(4)...)
}

func label(name string, c code) code {
	c[0] = c[0].WithSymbol(name)
	return c
}

// whole makes a program of parts. It adds the start, and the label "done", which lets the
// system call go on.
func whole(parts ...code) code {
	return slices.Concat(code{asm.Mov.Reg(asm.R6, asm.R1)}, slices.Concat(parts...), label("done", code{asm.Mov.Imm(asm.R0, 1), asm.Return()}))
}

// onKey calls a helper that takes a map and a key.
func onKey(helper asm.BuiltinFunc, m *ebpf.Map, key place) code {
	return append(key.address(asm.R2), asm.LoadMapPtr(asm.R1, m.FD()), helper.Call())
}

// findNote points R9 at the note of the socket in R8, or jumps to "done" if it has none.
func (h *Hooks) findNote(flags int32) code {
	return code{
		asm.LoadMapPtr(asm.R1, h.notes.FD()), asm.Mov.Reg(asm.R2, asm.R8), asm.Mov.Imm(asm.R3, 0), asm.Mov.Imm(asm.R4, flags),
		asm.FnSkStorageGet.Call(), asm.JEq.Imm(asm.R0, 0, "done"), asm.Mov.Reg(asm.R9, asm.R0),
	}
}

var noteInR9 = place{asm.R9, 0}

// redirect is the program for connect. A socket that it redirects is bound to the
// address that it would have got, so that getsockname needs no help.
func (h *Hooks) redirect(f family, network uint64, listeners Listeners) code {
	destination, sockaddr := stack(-24), stack(-56)
	source, socket := place{asm.R7, 0}, place{asm.R8, 0}
	userIP4, userIP6, userPort := context(addrUserIP4), context(addrUserIP6), context(addrUserPort)

	var compare, unbound code
	for i, bound := range f.addr(socket.plus(sockSourceIP4), socket.plus(sockSourceIP6)) {
		compare = slices.Concat(compare, bound, code{source.plus(4 * int16(i)).load(asm.R2), asm.JNE.Reg(asm.R1, asm.R2, "bind")})
		if f == ipv6 || 4*i == ipv4InAddr {
			unbound = slices.Concat(unbound, bound, code{asm.JNE.Imm(asm.R1, 0, "done")})
		}
	}
	toPort := func(port uint16) code { return userPort.write(constant(int32(port)).swapped(asm.Half)) }
	binding := slices.Concat(constant(int32(f)), source.plus(ipv4InAddr).read(4), constant(0, 0)) // a sockaddr_in
	rewrite := slices.Concat(userIP4.write(constant(loopback4Word)), toPort(listeners.IPv4))
	if f == ipv6 {
		binding = slices.Concat(constant(int32(f), 0), source.read(addrSize), constant(0))
		rewrite = slices.Concat(
			code{userIP6.load(asm.R1), asm.JNE.Imm(asm.R1, 0, "native")}, // of routed addresses, only mapped ones begin with zeros
			userIP6.write(constant(0, 0, mappedWord, loopback4Word)), toPort(listeners.IPv4), code{asm.Ja.Label("done")},
			label("native", userIP6.write(constant(0, 0, 0, loopback6Word))), toPort(listeners.IPv6))
	}
	return whole(
		code{
			context(addrProtocol).load(asm.R1), asm.JNE.Imm(asm.R1, unix.IPPROTO_TCP, "done"),
			asm.Mov.Reg(asm.R1, asm.R6), asm.FnGetNetnsCookie.Call(),
			asm.LoadImm(asm.R1, int64(network), asm.DWord), asm.JNE.Reg(asm.R0, asm.R1, "done"),
		},
		destination.write(f.addr(userIP4, userIP6), userPort.read(4).swapped(asm.Half)),
		onKey(asm.FnMapLookupElem, h.routes, destination),
		code{
			asm.JEq.Imm(asm.R0, 0, "done"), asm.Mov.Reg(asm.R7, asm.R0),
			// A socket with a device or a mark has asked for a route of its own.
			asm.LoadMem(asm.R8, asm.R6, addrSocket, asm.DWord),
			socket.plus(sockDevice).load(asm.R1), asm.JNE.Imm(asm.R1, 0, "done"),
			socket.plus(sockMark).load(asm.R1), asm.JNE.Imm(asm.R1, 0, "done"),
		},
		compare, code{asm.Ja.Label("note")},

		// This fails for a socket that has a port, but no address.
		label("bind", unbound), sockaddr.write(binding), sockaddr.address(asm.R2),
		code{asm.Mov.Reg(asm.R1, asm.R6), asm.Mov.Imm(asm.R3, int32(4*len(binding))), asm.FnBind.Call(), asm.JNE.Imm32(asm.R0, 0, "done")},

		label("note", h.findNote(unix.BPF_SK_STORAGE_GET_F_CREATE)),
		noteInR9.write(destination.read(endpointSize)), noteInR9.plus(noteFresh).write(constant(1)),
		rewrite)
}

// copyNote is the sockops program. A note waits in pending, under the two ends of
// its connection, for the socket that accepts.
func (h *Hooks) copyNote() code {
	key := stack(-2 * endpointSize)
	local := func(f family) value {
		return slices.Concat(f.addr(context(opsLocalIP4), context(opsLocalIP6)), context(opsLocalPort).read(4))
	}
	remote := func(f family) value { // whose port is in network order, and a whole word wide
		return slices.Concat(f.addr(context(opsRemoteIP4), context(opsRemoteIP6)), context(opsRemotePort).read(4).swapped(asm.Word))
	}
	// ends is followed by the label name+" keyed".
	ends := func(name string, connector, acceptor func(family) value) code {
		return slices.Concat(
			label(name, code{context(opsFamily).load(asm.R1), asm.JEq.Imm(asm.R1, int32(ipv6), name+" ipv6")}),
			key.write(connector(ipv4), acceptor(ipv4)), code{asm.Ja.Label(name + " keyed")},
			label(name+" ipv6", key.write(connector(ipv6), acceptor(ipv6))))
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
			noteInR9.plus(noteFresh).load(asm.R1), asm.JNE.Imm(asm.R1, 0, "connect"),
			asm.LoadMapPtr(asm.R1, h.notes.FD()), asm.Mov.Reg(asm.R2, asm.R8), asm.FnSkStorageDelete.Call(), asm.Ja.Label("done"),
		},
		ends("connect", local, remote),
		label("connect keyed", noteInR9.plus(noteOrigin).write(key.read(endpointSize), constant(0))), // and no longer fresh
		code{asm.Mov.Reg(asm.R3, asm.R9), asm.Mov.Imm(asm.R4, unix.BPF_ANY)},
		onKey(asm.FnMapUpdateElem, h.pending, key), code{asm.Ja.Label("done")},

		ends("accept", remote, local),
		label("accept keyed", onKey(asm.FnMapLookupElem, h.pending, key)),
		code{asm.JEq.Imm(asm.R0, 0, "done"), asm.Mov.Reg(asm.R7, asm.R0)},
		h.findNote(unix.BPF_SK_STORAGE_GET_F_CREATE), noteInR9.write(place{asm.R7, 0}.read(noteSize)),
		onKey(asm.FnMapDeleteElem, h.pending, key))
}

func (h *Hooks) getpeername(f family) code {
	address := context(addrUserIP4).write(noteInR9.plus(ipv4InAddr).read(4))
	if f == ipv6 {
		address = context(addrUserIP6).write(noteInR9.read(addrSize))
	}
	return whole(code{asm.LoadMem(asm.R8, asm.R6, addrSocket, asm.DWord)}, h.findNote(0),
		address, context(addrUserPort).write(noteInR9.plus(addrSize).read(4).swapped(asm.Half)))
}
