package modex

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"net/netip"
)

// A packed record is big-endian:
//
//	version  2 bytes
//	length   4 bytes: of all that follows
//	fields   each is a 2-byte kind, a 2-byte length and a value
//
// A later version may add kinds, and may lengthen the values of fixed size. It
// never changes what is there.
const (
	recordHeader = 6
	fieldHeader  = 4
	maxRegions   = 16
)

type kind uint16

const (
	kindProcess kind = iota + 1
	kindIdentity
	kindSecret
	kindHost
	kindHypervisor
	kindIPv4 // once for each address
	kindIPv6
	kindHostID  // only if there is one
	kindRegion  // once for each of Regions
	kindWait    // only if there is one
	kindMailbox // only if there is one
)

// kinds describes the fields of this version. A size of 0 means any.
var kinds = [...]struct {
	name     string
	size     int
	required bool
}{
	kindProcess:    {"the process name", 8, true},
	kindIdentity:   {"the identity", 52, true},
	kindSecret:     {"the secret", 32, true},
	kindHost:       {"the host name", 0, false},
	kindHypervisor: {"the hypervisor", 0, false},
	kindIPv4:       {"an IPv4 address", 6, false},
	kindIPv6:       {"an IPv6 address", 18, false},
	kindHostID:     {"the host ID", 0, false},
	kindRegion:     {"a region", 16, false},
	kindWait:       {"the wait", 1, false},
	kindMailbox:    {"the mailbox", 0, false},
}

var order = binary.BigEndian

// Pack returns the record's bytes. Address zones are dropped: they mean nothing
// to another machine.
func (r Record) Pack() ([]byte, error) {
	if n := max(len(r.Host), len(r.Hypervisor), len(r.HostID), len(r.Mailbox)); n > math.MaxUint16 {
		return nil, fmt.Errorf("a name of %d bytes does not fit an address record, which takes %d", n, math.MaxUint16)
	}
	if len(r.Regions) > maxRegions {
		return nil, fmt.Errorf("%d regions do not fit an address record, which takes %d", len(r.Regions), maxRegions)
	}
	b := make([]byte, recordHeader)
	add := func(k kind, parts ...[]byte) {
		value := bytes.Join(parts, nil)
		b = order.AppendUint16(b, uint16(k))
		b = order.AppendUint16(b, uint16(len(value)))
		b = append(b, value...)
	}
	add(kindProcess, order.AppendUint32(nil, r.Process.Job), order.AppendUint32(nil, r.Process.Rank))
	add(kindIdentity, order.AppendUint32(nil, r.Domain), r.Guest[:], r.Kernel[:], r.Region[:])
	add(kindSecret, r.Secret[:])
	add(kindHost, []byte(r.Host))
	add(kindHypervisor, []byte(r.Hypervisor))
	if r.HostID != "" {
		add(kindHostID, []byte(r.HostID))
	}
	for _, id := range r.Regions {
		add(kindRegion, id[:])
	}
	if r.Wait != NoWait {
		add(kindWait, []byte{byte(r.Wait)})
	}
	if len(r.Mailbox) > 0 {
		add(kindMailbox, r.Mailbox)
	}
	for _, addr := range r.Addrs {
		k := kindIPv6
		if !addr.IsValid() {
			return nil, fmt.Errorf("an address record cannot hold the address %q", addr)
		} else if addr.Addr().Is4() {
			k = kindIPv4
		}
		add(k, order.AppendUint16(nil, addr.Port()), addr.Addr().AsSlice())
	}
	order.PutUint16(b, Version)
	order.PutUint32(b[2:], uint32(len(b)-recordHeader))
	return b, nil
}

// A SizeError says that part of a record is not as long as its version demands.
type SizeError struct {
	Peer               string
	Part               string
	Expected, Received int64
	PeerVersion        uint16 // 0 if the record is too short to tell
}

func (e *SizeError) Error() string {
	return fmt.Sprintf("bad address record from %s: %s: %d bytes expected, %d received (its record version is %d, ours is %d); install the same xensock release on both",
		e.Peer, e.Part, e.Expected, e.Received, e.PeerVersion, Version)
}

// Unpack reads a record of this or any later version. Its errors are of type
// *SizeError, and call the record's owner peer.
func Unpack(b []byte, peer string) (Record, error) {
	var version uint16
	if len(b) >= 2 {
		version = order.Uint16(b)
	}
	bad := func(part string, expected int64, received int) (Record, error) {
		return Record{}, &SizeError{peer, part, expected, int64(received), version}
	}
	if len(b) < recordHeader {
		return bad("the header", recordHeader, len(b))
	}
	if total := recordHeader + int64(order.Uint32(b[2:])); total != int64(len(b)) {
		return bad("the whole record", total, len(b))
	}

	var r Record
	var seen [len(kinds)]bool
	b = b[recordHeader:]
	for len(b) > 0 {
		if len(b) < fieldHeader {
			return bad("a field's header", fieldHeader, len(b))
		}
		k, n := kind(order.Uint16(b)), int(order.Uint16(b[2:]))
		b = b[fieldHeader:]
		if n > len(b) {
			return bad(fmt.Sprintf("field %d", k), int64(n), len(b))
		}
		value := b[:n]
		b = b[n:]
		if k == 0 || int(k) >= len(kinds) {
			continue
		}
		// Only a later version has the right to a longer value.
		if size := kinds[k].size; size != 0 && (n < size || n > size && version <= Version) {
			return bad(kinds[k].name, int64(size), n)
		}
		seen[k] = true
		r.set(k, value)
	}
	for k, about := range kinds {
		if about.required && !seen[k] {
			return bad(about.name, int64(about.size), 0)
		}
	}
	return r, nil
}

// set stores a value that is long enough for its kind.
func (r *Record) set(k kind, value []byte) {
	switch k {
	case kindProcess:
		r.Process = Process{order.Uint32(value), order.Uint32(value[4:])}
	case kindIdentity:
		r.Domain = order.Uint32(value)
		r.Guest = ID(value[4:])
		r.Kernel = ID(value[20:])
		r.Region = ID(value[36:])
	case kindSecret:
		r.Secret = Secret(value)
	case kindHost:
		r.Host = string(value)
	case kindHypervisor:
		r.Hypervisor = string(value)
	case kindHostID:
		r.HostID = string(value)
	case kindRegion:
		if len(r.Regions) < maxRegions {
			r.Regions = append(r.Regions, ID(value))
		}
	case kindWait:
		r.Wait = Wait(value[0])
	case kindMailbox:
		if len(value) > 0 {
			r.Mailbox = bytes.Clone(value)
		}
	case kindIPv4:
		r.Addrs = append(r.Addrs, netip.AddrPortFrom(netip.AddrFrom4([4]byte(value[2:])), order.Uint16(value)))
	case kindIPv6:
		r.Addrs = append(r.Addrs, netip.AddrPortFrom(netip.AddrFrom16([16]byte(value[2:])), order.Uint16(value)))
	}
}
