// Package procstatus is how a process describes itself to xsctl: who it is, which
// shared memory it holds, and its links. A process shows its status to its own
// kernel in a memfd, and to the host and its neighbours in a page of each region
// that it uses, and brings it up to date once a second.
//
// Nothing depends on a status's truth but what xsctl prints and how long a drain
// waits. Anyone may have written its strings: quote them.
package procstatus

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
)

// An encoded status is Magic, the JSON's length and its CRC-32 (4 bytes
// each, little-endian), and the JSON. Readers skip fields that they do not know.
const (
	Magic    = "xscard\x00\x01"
	maxSize  = 4096
	headSize = len(Magic) + 8
	maxText  = 240
	// maxReason has room for both ends' complaints, each with its cure.
	maxReason = 1024
)

// Others is the Peer of the row that sums up those for which there is no room.
// Peers move into and out of it, so its figures can fall.
const Others = "(others)"

// A Status describes one user of xensock. A program that is both a rank and a user
// of sockets has two.
type Status struct {
	// PID is as the process sees it, except from OfThisGuest.
	PID     int    `json:"pid"`
	Command string `json:"command"`
	// Label is the rank's name, as in "rank 3 on vm2", and empty for sockets.
	Label string `json:"label,omitempty"`
	// Holds lists the open back ends that would not survive a migration, as in
	// "xen" or "region /dev/dax0.0".
	Holds []string `json:"holds,omitempty"`
	// Obstacle says why a drain cannot take those away, if that is so.
	Obstacle string `json:"obstacle,omitempty"`
	// Links has a row for each peer, the busiest first.
	Links []Row `json:"links,omitempty"`
}

// A Row sums up the links to one peer: a rank, or all sockets of one address.
type Row struct {
	Peer string `json:"peer"`
	// Shared and TCP count the open links on each path.
	Shared int `json:"shm,omitempty"`
	TCP    int `json:"tcp,omitempty"`
	// Backend is that of a link on shared memory: "local", "region" or "xen".
	Backend string `json:"backend,omitempty"`
	// Why is the reason of a link on TCP.
	Why string `json:"why,omitempty"`
	// The bytes so far, with those of links that have closed.
	SharedSent     uint64 `json:"shm_sent,omitempty"`
	SharedReceived uint64 `json:"shm_received,omitempty"`
	TCPSent        uint64 `json:"tcp_sent,omitempty"`
	TCPReceived    uint64 `json:"tcp_received,omitempty"`
}

// Plus returns r with the links and bytes of other added.
func (r Row) Plus(other Row) Row {
	return Row{
		Peer: cmp.Or(r.Peer, other.Peer), Shared: r.Shared + other.Shared, TCP: r.TCP + other.TCP,
		Backend: max(r.Backend, other.Backend), Why: max(r.Why, other.Why),
		SharedSent: r.SharedSent + other.SharedSent, SharedReceived: r.SharedReceived + other.SharedReceived,
		TCPSent: r.TCPSent + other.TCPSent, TCPReceived: r.TCPReceived + other.TCPReceived,
	}
}

// Bytes is all that the links have carried, both ways.
func (r Row) Bytes() uint64 { return r.SharedSent + r.SharedReceived + r.TCPSent + r.TCPReceived }

// String names the process, in words that are safe to print.
func (s Status) String() string {
	name := fmt.Sprintf("process %d (%q", s.PID, s.Command)
	if s.Label != "" {
		name += fmt.Sprintf(", %q", s.Label)
	}
	return name + ")"
}

// Encode returns the status as bytes that fit a page.
func (s Status) Encode() []byte {
	rows := slices.SortedFunc(slices.Values(s.Links), func(a, b Row) int {
		return cmp.Or(cmp.Compare(b.Bytes(), a.Bytes()), strings.Compare(a.Peer, b.Peer))
	})
	s.Command = clip(s.Command, maxText)
	s.Label = clip(s.Label, maxText)
	s.Obstacle = clip(s.Obstacle, maxText)
	s.Links = nil
	for len(s.Holds) > 1 && len(marshal(s)) > maxSize/2 {
		s.Holds = s.Holds[:len(s.Holds)-1]
	}
	const forOthers = 256
	room := maxSize - headSize - len(marshal(s)) - forOthers
	var others Row
	for _, row := range rows {
		row.Peer = clip(row.Peer, maxText)
		row.Why = clip(row.Why, maxReason)
		if room > 0 && row.Peer != Others {
			room -= len(marshal(row)) + 1
			if room > 0 {
				s.Links = append(s.Links, row)
				continue
			}
		}
		others = others.Plus(row)
	}
	if others != (Row{}) {
		others.Peer, others.Backend, others.Why = Others, "", ""
		s.Links = append(s.Links, others)
	}
	body := marshal(s)
	encoded := binary.LittleEndian.AppendUint32([]byte(Magic), uint32(len(body)))
	return append(binary.LittleEndian.AppendUint32(encoded, crc32.ChecksumIEEE(body)), body...)
}

// clip makes a text printable ASCII of at most limit bytes. It drops the middle, because a
// reason starts with its cause and ends with its cure.
func clip(text string, limit int) string {
	text = strings.Map(func(r rune) rune {
		if r < ' ' || r > '~' {
			return '?'
		}
		return r
	}, text)
	if len(text) <= limit {
		return text
	}
	const gap = " ... "
	kept := (limit - len(gap)) / 2
	return text[:kept] + gap + text[len(text)-kept:]
}

// marshal does not spend six bytes on each of <, > and &, as json.Marshal does.
func marshal(v any) []byte {
	var b bytes.Buffer
	encoder := json.NewEncoder(&b)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(v) // nothing in a status can fail to be encoded
	return bytes.TrimSuffix(b.Bytes(), []byte("\n"))
}

// ErrNone is the error of Decode for a process that shows no status, or was
// stopped while it wrote one.
var ErrNone = errors.New("no readable status")

// Decode reads an encoded status, which may be followed by anything.
func Decode(encoded []byte) (s Status, err error) {
	if len(encoded) < headSize || !bytes.HasPrefix(encoded, []byte(Magic)) {
		return s, ErrNone
	}
	length := binary.LittleEndian.Uint32(encoded[len(Magic):])
	sum := binary.LittleEndian.Uint32(encoded[len(Magic)+4:])
	body := encoded[headSize:]
	if uint64(length) > uint64(len(body)) || crc32.ChecksumIEEE(body[:length]) != sum {
		return Status{}, ErrNone
	}
	if err := json.Unmarshal(body[:length], &s); err != nil {
		return Status{}, ErrNone
	}
	return s, nil
}
