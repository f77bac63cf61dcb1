package agentproto

import (
	"bufio"
	"context"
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
	resumableChunk = 32 << 10
	// resendAfter is long, since an emulated guest is slow and loses bytes only as it moves.
	resendAfter = 2 * time.Second
)

// A Resumable is a byte stream that outlives the serial lines that carry it. A line may end at
// any time and lose what it held, and there may be none for a while, or two at once. All of
// that happens when a guest migrates.
//
// Each end has one chunk in flight, and repeats it until it is acknowledged.
type Resumable struct {
	arrivals *io.PipeReader
	deliver  *io.PipeWriter
	open     context.Context // ends with Close
	close    context.CancelFunc

	// Either of these may be taken before mu.
	writing   sync.Mutex // is held throughout Write
	receiving sync.Mutex // keeps two lines from delivering one chunk

	mu      sync.Mutex
	state   packet        // what this end has to say
	changed chan struct{} // closed and replaced when state changes
}

// NewResumable returns a stream that has no line yet.
func NewResumable() *Resumable {
	r := &Resumable{changed: make(chan struct{})}
	r.open, r.close = context.WithCancel(context.Background())
	r.arrivals, r.deliver = io.Pipe()
	return r
}

// Carry sends and receives over line until either it or the stream ends, and closes it.
func (r *Resumable) Carry(line io.ReadWriteCloser) {
	repeated, ended := make(chan struct{}, 1), make(chan struct{})
	defer close(ended)
	defer syncx.CloseOnDone(r.open, line)()
	go r.transmit(line, repeated, ended)
	for lines := bufio.NewReader(line); ; {
		text, err := lines.ReadBytes('\n')
		if err != nil {
			return
		}
		p, valid := parsePacket(text)
		if valid && r.receive(p) {
			syncx.Notify(repeated)
		}
	}
}

// receive reports whether p repeats a chunk, whose acknowledgement may be lost.
func (r *Resumable) receive(p packet) (repeated bool) {
	r.receiving.Lock()
	defer r.receiving.Unlock()
	own, _ := r.current()
	if own.data != nil && p.acked == own.number {
		r.update(func(s *packet) { s.data = nil })
	}
	if len(p.data) == 0 || p.number != own.acked+1 {
		return len(p.data) > 0
	}
	r.update(func(s *packet) { s.acked++ })
	_, _ = r.deliver.Write(p.data) // fails only once the stream is closed
	return false
}

// transmit writes a packet to line whenever there is a new chunk or acknowledgement, or one
// must be repeated.
func (r *Resumable) transmit(line io.WriteCloser, repeated, ended <-chan struct{}) {
	var last packet
	for again := true; ; {
		state, changed := r.current()
		p := state
		if !again && p.number == last.number {
			p.data = nil
		}
		if again || p.data != nil || p.acked != last.acked {
			if _, err := line.Write(p.text()); err != nil {
				line.Close()
				return
			}
		}
		var overdue <-chan time.Time
		if state.data != nil {
			overdue = time.After(resendAfter)
		}
		last = state
		again = false
		select {
		case <-changed:
		case <-repeated:
			last.acked-- // so that the acknowledgement is sent again
		case <-overdue:
			again = true
		case <-ended:
			return
		}
	}
}

func (r *Resumable) current() (packet, <-chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.state, r.changed
}

func (r *Resumable) update(change func(*packet)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.state)
	close(r.changed)
	r.changed = make(chan struct{})
}

func (r *Resumable) Read(p []byte) (int, error) { return r.arrivals.Read(p) }

// Write returns once the other end has all of p.
func (r *Resumable) Write(p []byte) (n int, err error) {
	r.writing.Lock()
	defer r.writing.Unlock()
	for chunk := range slices.Chunk(p, resumableChunk) {
		r.update(func(s *packet) {
			s.number++
			s.data = slices.Clone(chunk)
		})
		for state, changed := r.current(); state.data != nil; state, changed = r.current() {
			select {
			case <-changed:
			case <-r.open.Done():
				return n, io.ErrClosedPipe
			}
		}
		n += len(chunk)
	}
	return n, nil
}

// Close ends the stream and its lines. The other end is not told.
func (r *Resumable) Close() error {
	r.close()
	return r.deliver.Close()
}

// A packet travels as a line of text with a checksum, so that the reader finds
// the next one after any loss.
type packet struct {
	number uint64 // of the sender's latest chunk, from 1
	acked  uint64 // how many chunks the sender has received
	data   []byte // the latest chunk, unless it need not be sent
}

// PacketPattern matches the lines of text that a Resumable writes, for grep -Ex.
const PacketPattern = `([A-Za-z0-9+/=]{28,})?`

const packetOverhead = 8 + 8 + crc32.Size

func (p packet) text() []byte {
	raw := binary.BigEndian.AppendUint64(nil, p.number)
	raw = binary.BigEndian.AppendUint64(raw, p.acked)
	raw = append(raw, p.data...)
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
	p := packet{number: binary.BigEndian.Uint64(body), acked: binary.BigEndian.Uint64(body[8:]), data: body[16:]}
	return p, crc32.ChecksumIEEE(body) == binary.BigEndian.Uint32(sum)
}
