package compat

import (
	"crypto/subtle"
	"math"
	"net"

	. "github.com/xensock/xensock/internal/testkit"
)

// A rankLink is what a peer keeps from one connection to the next.
type rankLink struct {
	leads        bool
	serial, lost int    // the latest that it has claimed, and given up
	received     int    // bytes of frames, on all connections
	input        []byte // those of them that no whole frame has used
	acknowledged int
	log          []byte // all that it has sent, from acknowledged on
	// reach is the offset from which bytes get no further than the log, as in a silent cut.
	reach     int
	markerEnd int
}

func (p *peer) logEnd() int { return p.acknowledged + len(p.log) }

// resumes reports whether the link has version 2.
func (p *peer) resumes() bool { return p.serial > 0 }

func (p *peer) writeFrames(b []byte) {
	if p.resumes() {
		start := p.logEnd()
		p.log = append(p.log, b...)
		b = b[:max(0, min(len(b), p.reach-start))]
	}
	p.write(b)
}

// fill waits until the input has n bytes.
func (p *peer) fill(n int) {
	more := p.read(max(0, n-len(p.input)))
	p.input = append(p.input, more...)
	p.received += len(more)
}

func (p *peer) sendAck() {
	if p.resumes() {
		p.number(kindAck, p.received)
	}
}

func (p *peer) takeAck(count int) {
	if !p.resumes() || count > p.logEnd() {
		p.t.Fatalf("an acknowledgement of %d bytes, with a log that ends at %d", count, p.logEnd())
	}
	if count > p.acknowledged {
		p.log = p.log[count-p.acknowledged:]
		p.acknowledged = count
	}
}

// awaitLastAck follows the closing round, as does the peer's own last Ack.
func (p *peer) awaitLastAck() {
	for p.acknowledged < p.markerEnd {
		p.sleep()
	}
}

// cut resets the connection.
func (p *peer) cut() {
	conn, _ := p.conn.(*net.TCPConn)
	Check(p.t, conn.SetLinger(0), conn.Close())
	p.lost = p.serial
}

func (p *peer) rankHello() {
	hello := object{}
	if p.oldest == 1 {
		hello["record"] = p.addressRecord([32]byte{})
	}
	p.hello(hello)
}

// seal hides a secret, or shows one that is hidden. It comes straight after the proofs.
func (p *peer) seal(key [32]byte) func(secret []byte) (other [32]byte) {
	pad := p.proof(key, "seal")
	return func(secret []byte) (other [32]byte) {
		subtle.XORBytes(other[:], secret, pad)
		return other
	}
}

// dialRank is the handshake of a dialer that has the secret own, and listens at addr.
func (p *peer) dialRank(acceptor, own [32]byte, addr net.Addr) {
	p.rankHello()
	p.hear()
	p.expect("the acceptor's proof", p.proof(acceptor, "acceptor"))
	p.write(p.proof(acceptor, "dialer"))
	sealed := p.seal(acceptor)(own[:])
	tcp, _ := addr.(*net.TCPAddr)
	p.say(object{"record": p.addressRecord(sealed, tcp), "redial": p.resumes()})
}

// answerRank is the handshake of an acceptor, which expects a dialer with that secret.
func (p *peer) answerRank(dialer [32]byte) {
	p.hear()
	p.rankHello()
	p.write(p.proof(peerSecret, "acceptor"))
	p.expect("the dialer's proof", p.proof(peerSecret, "dialer"))
	unseal := p.seal(peerSecret)
	intro := p.hear()
	if unseal(field(intro.Record, 3)) != dialer || intro.Redial != p.resumes() {
		p.t.Fatalf("the introduction is %+v", intro)
	}
}

// arbitrate swaps the standings for a connection that must be kept, and replays the log.
func (p *peer) arbitrate() {
	var theirs message
	if p.leads {
		theirs = p.hear()
		if theirs.Ended != "" || max(theirs.Serial, p.lost) != p.serial {
			p.t.Fatalf("the follower says %+v after connection %d", theirs, p.serial)
		}
		p.say(object{"serial": p.serial + 1, "received": p.received})
		theirs = p.hear()
	} else {
		p.say(object{"serial": p.lost})
		theirs = p.hear()
		p.say(object{"serial": theirs.Serial, "received": p.received})
	}
	p.serial++
	if theirs.Serial != p.serial || theirs.Received < p.acknowledged {
		p.t.Fatalf("the claim for connection %d is %+v, with %d bytes acknowledged", p.serial, theirs, p.acknowledged)
	}
	p.takeAck(theirs.Received)
	p.reach = math.MaxInt
	p.write(p.log)
}
