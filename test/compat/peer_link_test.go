package compat

import (
	"crypto/rand"
	"encoding/json"
	"slices"

	. "github.com/xensock/xensock/internal/testkit"
)

type kind byte

const (
	kindData kind = iota + 1
	kindCredit
	kindPing
	kindWake
	kindAbort
	kindProposal
	kindOffer
	kindVerdict
	kindMarker
	kindEnd
	kindAck
)

type want int

const (
	wantRings want = iota
	wantTCP
	wantClose
)

const flagMore, flagContinued, flagSkip = 1, 2, 4

type record struct {
	tag, flags byte
	payload    []byte
}

type identity struct {
	Kind   int      `json:"kind"`
	Scope  [16]byte `json:"scope"`
	Domain uint32   `json:"domain"`
}

// A step has the fields of all the steps of a round.
type step struct {
	Want          want
	RingVersions  []int `json:"ring_versions"`
	Backends      []identity
	Size          int
	Ticket, Proof []byte
	Refusal       string
	Position      uint64
}

// paths is a peer's state after the handshake.
type paths struct {
	backends     []backend
	rings        *rings // nil on TCP
	closed       bool
	credit, owed int
	arrived      []record // before all that is in the ring
	end          *uint64
}

func (p *peer) frame(k kind, r record) {
	head := be.AppendUint32([]byte{byte(k), r.tag, r.flags, 0}, uint32(len(r.payload)))
	p.writeFrames(append(head, r.payload...))
}

func (p *peer) number(k kind, n int) { p.frame(k, record{payload: be.AppendUint64(nil, uint64(n))}) }

func (p *peer) readFrame() (kind, record) {
	p.fill(8)
	length := 8 + int(be.Uint32(p.input[4:]))
	p.fill(length)
	f := p.input[:length:length]
	p.input = p.input[length:]
	p.heard = append(p.heard, string(f))
	return kind(f[0]), record{f[1], f[2], f[8:]}
}

// take waits for a frame and deals with it, unless it is a step.
func (p *peer) take() (kind, *step) {
	k, r := p.readFrame()
	switch k {
	case kindData:
		p.arrived = append(p.arrived, r)
		p.owed += 8 + len(r.payload)
		if p.owed >= 1<<20 {
			p.sendAck()
			p.number(kindCredit, p.owed)
			p.owed = 0
		}
	case kindCredit:
		p.credit += int(be.Uint64(r.payload))
	case kindAck:
		p.takeAck(int(be.Uint64(r.payload)))
	case kindEnd:
		p.end = new(be.Uint64(r.payload))
	case kindPing, kindWake:
	case kindProposal, kindOffer, kindVerdict, kindMarker:
		s := new(step)
		Check(p.t, json.Unmarshal(r.payload, s))
		return k, s
	default:
		p.t.Fatalf("a frame of kind %d: %q", k, r.payload)
	}
	return k, nil
}

// sleep waits for any frame, and answers a proposal.
func (p *peer) sleep() {
	if k, s := p.take(); k == kindProposal {
		p.propose(wantRings)
		p.finishRound(wantRings, s)
	} else if s != nil {
		p.t.Fatalf("a frame of kind %d outside a round", k)
	}
}

func (p *peer) awaitStep(due kind) *step {
	for {
		if k, s := p.take(); k == due {
			return s
		} else if s != nil {
			p.t.Fatalf("a frame of kind %d where %d was due", k, due)
		}
	}
}

func (p *peer) exchange(k kind, mine object) *step {
	p.frame(k, record{payload: p.encode(mine)})
	return p.awaitStep(k)
}

func (p *peer) propose(w want) {
	var list []identity
	for _, b := range p.backends {
		list = append(list, b.identity())
	}
	if p.novel {
		list = append(list, identity{Kind: 4}, identity{Kind: 255, Scope: [16]byte{1}, Domain: 7})
	}
	p.frame(kindProposal, record{payload: p.encode(object{"want": w, "ring_versions": p.ringVersions, "backends": list})})
}

func (p *peer) round(w want) {
	p.propose(w)
	p.finishRound(w, p.awaitStep(kindProposal))
}

func (p *peer) finishRound(w want, theirs *step) {
	var next *rings
	w = max(w, theirs.Want)
	if w == wantRings && slices.Contains(p.ringVersions, 1) && slices.Contains(theirs.RingVersions, 1) {
		for _, b := range p.backends {
			own := b.identity()
			if next == nil && slices.ContainsFunc(theirs.Backends, func(id identity) bool { return id.Kind == own.Kind && id.Scope == own.Scope }) {
				next = p.share(b)
			}
		}
	}
	old := p.rings
	if w == wantRings && next == nil && old != nil {
		return
	}
	var written uint64
	if old != nil {
		written = old.written
	}
	if w == wantClose {
		p.sendAck()
	}
	p.frame(kindMarker, record{payload: p.encode(object{"position": written})})
	p.markerEnd = p.logEnd()
	marker := p.awaitStep(kindMarker)
	if old != nil {
		for old.read != marker.Position {
			if r, found := old.get(); !found {
				p.t.Fatalf("the ring ends at %d, and the marker says %d", old.read, marker.Position)
			} else if r.flags != flagSkip {
				p.arrived = append(p.arrived, r)
			}
		}
		old.own.letGo()
		old.other.letGo()
	}
	p.rings, p.closed = next, w == wantClose
}

func (p *peer) share(b backend) *rings {
	const size = 4 << 10
	own, ticket := b.offer(pageSize + size)
	proof := []byte(rand.Text()[:16])
	copy(own.mem, proof)
	theirs := p.exchange(kindOffer, object{"size": size, "ticket": ticket, "proof": proof})
	if theirs.Refusal != "" {
		own.letGo()
		return nil
	}
	r := &rings{own: own, other: b.mapOffer(theirs.Ticket, pageSize+theirs.Size)}
	if !slices.Equal(r.other.mem[:16], theirs.Proof) {
		p.t.Fatal("the offer does not start with its proof")
	}
	r.advance(0)
	if verdict := p.exchange(kindVerdict, object{}); verdict.Refusal != "" {
		p.t.Fatal(verdict.Refusal)
	}
	return r
}

// send sends a record that fits the present path.
func (p *peer) send(r record) {
	for asked := (*rings)(nil); ; {
		rings := p.rings
		if rings == nil && p.credit >= 8+len(r.payload) {
			p.credit -= 8 + len(r.payload)
			p.frame(kindData, r)
			return
		}
		if rings != nil {
			done := rings.put(r)
			p.wakeIf(rings.wanted(readerWakes))
			if done {
				return
			}
		}
		asked = p.wait(asked, writerWakes)
	}
}

// wait is called again and again. On rings it alternates between asking for a
// wake-up and sleeping, so that the caller looks in between.
func (p *peer) wait(asked *rings, count int) *rings {
	if r := p.rings; r != nil && r != asked {
		word(r.own.mem, count).Add(1)
		return r
	}
	p.sleep()
	return nil
}

func (p *peer) wakeIf(wanted bool) {
	if wanted {
		p.frame(kindWake, record{})
	}
}

func (p *peer) recv() record {
	for asked := (*rings)(nil); len(p.arrived) == 0; {
		if rings := p.rings; rings != nil {
			if r, found := rings.get(); found {
				p.wakeIf(rings.wanted(writerWakes))
				if r.flags != flagSkip {
					return r
				}
				continue
			}
		}
		asked = p.wait(asked, readerWakes)
	}
	r := p.arrived[0]
	p.arrived = p.arrived[1:]
	return r
}

// piece fits the smallest ring, and does not divide it, so that there are skips.
const piece = 1500

func (p *peer) writeStream(data []byte) {
	for part := range slices.Chunk(data, piece) {
		p.send(record{payload: part})
	}
}

func (p *peer) readStream(n int) (data []byte) {
	for len(data) < n {
		r := p.recv()
		data = append(data, r.payload...)
		if r.tag != 0 || r.flags != 0 || len(r.payload) == 0 {
			p.t.Fatalf("a piece of a stream is %+v", r)
		}
	}
	return data
}

func (p *peer) sendMessage(tag byte, data []byte) {
	var flags byte
	for ; len(data) > piece; data, flags = data[piece:], flagContinued {
		p.send(record{tag, flags | flagMore, data[:piece]})
	}
	p.send(record{tag, flags, data})
}

func (p *peer) recvMessage() (tag byte, data []byte) {
	for {
		r := p.recv()
		if (r.flags&flagContinued != 0) != (data != nil) {
			p.t.Fatalf("a record has flags %d after %d bytes", r.flags, len(data))
		} else if data = append(data, r.payload...); r.flags&flagMore == 0 {
			return r.tag, data
		}
	}
}
