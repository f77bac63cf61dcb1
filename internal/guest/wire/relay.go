package wire

import (
	"bufio"
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/xensock/xensock/internal/base/syncx"
)

const (
	relayChunk = 32 << 10
	// resendAfter is long, since an emulated guest is slow and loses bytes only as it moves.
	resendAfter = 2 * time.Second
)

// A Relay is a byte stream that outlives the lines that carry it. A line may end
// at any time and lose what it held, and there may be none for a while, or two at
// once: all of which happens when a guest migrates.
//
// Each end has one chunk in flight, and repeats it until it is acknowledged.
type Relay struct {
	arrivals *io.PipeReader
	deliver  *io.PipeWriter
	closed   chan struct{}
	closing  sync.Once

	writing   sync.Mutex // held throughout Write
	receiving sync.Mutex // keeps two lines from delivering one chunk

	mu      sync.Mutex
	state   packet        // what this end has to say
	changed chan struct{} // closed and replaced when state changes
}

// NewRelay returns a relay with no line yet.
func NewRelay() *Relay {
	r := &Relay{closed: make(chan struct{}), changed: make(chan struct{})}
	r.arrivals, r.deliver = io.Pipe()
	return r
}

// Carry uses line until it or the relay ends, and closes it.
func (r *Relay) Carry(line io.ReadWriteCloser) {
	repeated, ended := make(chan struct{}, 1), make(chan struct{})
	defer close(ended)
	defer line.Close()
	go r.transmit(line, repeated, ended)
	go func() {
		select {
		case <-r.closed:
			line.Close()
		case <-ended:
		}
	}()
	for lines := bufio.NewReader(line); ; {
		text, err := lines.ReadBytes('\n')
		if err != nil {
			return
		}
		if p, ok := parsePacket(text); ok && r.receive(p) {
			syncx.Notify(repeated)
		}
	}
}

// receive reports whether p repeats a chunk, whose acknowledgement may be lost.
func (r *Relay) receive(p packet) (repeated bool) {
	r.receiving.Lock()
	defer r.receiving.Unlock()
	own, _ := r.current()
	if own.data != nil && p.taken == own.number {
		r.update(func(s *packet) { s.data = nil })
	}
	if len(p.data) == 0 || p.number != own.taken+1 {
		return len(p.data) > 0
	}
	r.update(func(s *packet) { s.taken++ })
	_, _ = r.deliver.Write(p.data) // fails only once the relay is closed
	return false
}

func (r *Relay) transmit(line io.WriteCloser, repeated, ended <-chan struct{}) {
	var last packet
	for again := true; ; {
		state, changed := r.current()
		p := state
		if !again && p.number == last.number {
			p.data = nil
		}
		if again || p.data != nil || p.taken != last.taken {
			if _, err := line.Write(p.text()); err != nil {
				line.Close()
				return
			}
		}
		var overdue <-chan time.Time
		if state.data != nil {
			overdue = time.After(resendAfter)
		}
		last, again = state, false
		select {
		case <-changed:
		case <-repeated:
			last.taken-- // which has it said again
		case <-overdue:
			again = true
		case <-ended:
			return
		}
	}
}

func (r *Relay) current() (packet, <-chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.state, r.changed
}

func (r *Relay) update(change func(*packet)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.state)
	close(r.changed)
	r.changed = make(chan struct{})
}

func (r *Relay) Read(p []byte) (int, error) { return r.arrivals.Read(p) }

// Write returns once the other end has all of p.
func (r *Relay) Write(p []byte) (n int, err error) {
	r.writing.Lock()
	defer r.writing.Unlock()
	for chunk := range slices.Chunk(p, relayChunk) {
		r.update(func(s *packet) { s.number, s.data = s.number+1, slices.Clone(chunk) })
		for state, changed := r.current(); state.data != nil; state, changed = r.current() {
			select {
			case <-changed:
			case <-r.closed:
				return n, io.ErrClosedPipe
			}
		}
		n += len(chunk)
	}
	return n, nil
}

// Close ends the relay and its lines. The other end is not told.
func (r *Relay) Close() error {
	r.closing.Do(func() { close(r.closed) })
	return r.deliver.Close()
}

// A packet travels as a line of text with a checksum, so that the reader finds
// the next one after any loss.
type packet struct {
	number uint64 // of the sender's latest chunk, from 1
	taken  uint64 // how many chunks the sender has received
	data   []byte // the latest chunk, unless it need not be sent
}

// PacketPattern matches the lines that a relay writes, for grep -Ex.
const PacketPattern = `([A-Za-z0-9+/=]{28,})?`

const packetOverhead = 8 + 8 + crc32.Size

func (p packet) text() []byte {
	raw := binary.BigEndian.AppendUint64(nil, p.number)
	raw = append(binary.BigEndian.AppendUint64(raw, p.taken), p.data...)
	raw = binary.BigEndian.AppendUint32(raw, crc32.ChecksumIEEE(raw))
	// The first newline ends whatever was cut short before.
	return append(base64.StdEncoding.AppendEncode([]byte{'\n'}, raw), '\n')
}

func parsePacket(text []byte) (packet, bool) {
	raw, err := base64.StdEncoding.AppendDecode(nil, text[:len(text)-1])
	if err != nil || len(raw) < packetOverhead {
		return packet{}, false
	}
	body, sum := raw[:len(raw)-crc32.Size], raw[len(raw)-crc32.Size:]
	p := packet{number: binary.BigEndian.Uint64(body), taken: binary.BigEndian.Uint64(body[8:]), data: body[16:]}
	return p, crc32.ChecksumIEEE(body) == binary.BigEndian.Uint32(sum)
}
