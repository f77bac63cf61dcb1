package layout

import "encoding/binary"

// An area is an offer with many holders. Its pages name a keeper as their reader, and its first
// page lists the holders other than the owner. A keeper is a process slot without a process, in a
// guest slot without a guest. So a release that knows no areas sees pages with a living reader.

// KeepersID is both the boot ID and the UUID of the keepers' guest. With a UUID of its own, no drain
// waits for that guest.
var KeepersID = [16]byte([]byte("xensock keeper 1"))

// KeepersKey is the boot key of the keepers' guest.
var KeepersKey = KeyOf(KeepersID[:])

// KeepersName is the host name of the keepers' guest, which only a release without areas shows.
const KeepersName = "(shared areas: never reclaim this)"

// MaxHolders is the most holders that an area has besides its owner.
const MaxHolders = PageWords

// A ProcessName names one process among all that have had a slot. From the lowest bit: the
// slot (12), its generation (10). Zero is nobody.
type ProcessName uint32

const processNameMask = 1<<22 - 1

func NameOf(id ProcessID, w ProcessWord) ProcessName {
	return ProcessName(w>>2&0x3ff)<<12 | ProcessName(id)
}

func (n ProcessName) ID() ProcessID { return ProcessID(n & MaxProcesses) }

// Client returns the process whose areas a keeper keeps. A keeper has that in place of a lock scope.
func (w ProcessWord) Client() ProcessName { return ProcessName(w.LockScope()) }

// WithClient returns a keeper's word with another client.
func (w ProcessWord) WithClient(n ProcessName) ProcessWord {
	return ProcessWord(n)<<32 | ProcessWord(uint32(w))
}

// WithReader returns the word of a page that has another reader.
func (w PageWord) WithReader(p ProcessID) PageWord {
	return w&^(MaxProcesses<<Reader) | PageWord(p)<<Reader
}

// A HolderCode encodes the entries of one area's list of holders. An entry is the holder's name in
// both halves, XORed with the code. So neither zeros nor stray bytes pass for an entry, and a swap
// that comes too late finds no entry in a page that has been reused.
type HolderCode uint64

func HolderCodeOf(region [16]byte, area Extent) HolderCode {
	name := binary.LittleEndian.AppendUint64(nil, uint64(area.Name()))
	return HolderCode(hash(region[:], name) | 1<<63)
}

func (c HolderCode) Encode(n ProcessName) uint64 { return uint64(c) ^ (uint64(n)<<32 | uint64(n)) }

func (c HolderCode) Decode(entry uint64) (n ProcessName, valid bool) {
	n = ProcessName(entry^uint64(c)) & processNameMask
	return n, entry == c.Encode(n)
}
