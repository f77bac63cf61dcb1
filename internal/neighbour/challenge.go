package neighbour

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
)

var (
	// ErrTranslated means that the two ends of a call see different addresses.
	ErrTranslated = errors.New("a NAT or a proxy stands between the two guests")

	// ErrWrongKey means that another process than the card's has answered.
	ErrWrongKey = errors.New("the process that answered has not shown that card, so the card is out of date or false, or two machines have that address (give each guest an address of its own)")
)

type nonce [16]byte

// A role keeps one end's proof from serving as the other's.
type role byte

const (
	asCaller    role = 'c'
	asAnnouncer role = 'a'
)

// endpoints are the two ends of a call, as one of them sees them.
type endpoints struct{ Caller, Announcer wireAddr }

func (e endpoints) String() string {
	return fmt.Sprintf("from %v to %v", e.Caller.addrPort(), e.Announcer.addrPort())
}

// A proof says what one end sees, and shows that this end has the key.
type proof struct {
	Seen endpoints
	MAC  [sha256.Size]byte
}

// A reply is what a caller sends after its greeting.
type reply struct {
	Nonce nonce
	Proof proof
}

// A challenge is the handshake of one call over TCP:
//
//	announcer: greeting, nonce
//	caller:    greeting, nonce, proof
//	announcer: proof, or zeros if the caller's was wrong
//
// The announcer speaks first, so a false card cannot make a caller write to another service.
type challenge struct {
	key               callKey
	announcer, caller nonce
}

func (c challenge) prove(r role, seen endpoints) proof {
	mac := hmac.New(sha256.New, c.key[:])
	mac.Write([]byte(greeting))
	mac.Write([]byte{byte(r)})
	mac.Write(c.announcer[:])
	mac.Write(c.caller[:])
	mac.Write(appendWire(nil, seen))
	return proof{seen, [sha256.Size]byte(mac.Sum(nil))}
}

func (c challenge) verify(r role, p proof) bool {
	want := c.prove(r, p.Seen)
	return hmac.Equal(p.MAC[:], want.MAC[:])
}

// challengeCaller is the announcer's half of the handshake.
func challengeCaller(conn *net.TCPConn, key callKey) (*Call, error) {
	own, peer := addressesOf(conn)
	seen := endpoints{Caller: toWire(peer), Announcer: toWire(own)}
	c := challenge{key: key}
	rand.Read(c.announcer[:])
	_, err := conn.Write(append([]byte(greeting), c.announcer[:]...))
	if err != nil {
		return nil, err
	}
	var theirs reply
	err = readAfterGreeting(conn, &theirs)
	if err != nil {
		return nil, err
	}
	c.caller = theirs.Nonce
	if !c.verify(asCaller, theirs.Proof) {
		_, _ = conn.Write(appendWire(nil, proof{})) // The call fails either way.
		return nil, ErrWrongKey
	}
	_, err = conn.Write(appendWire(nil, c.prove(asAnnouncer, seen)))
	if err != nil {
		return nil, err
	}
	if theirs.Proof.Seen != seen {
		return nil, ErrTranslated
	}
	return &Call{Conn: conn, Own: own.Addr(), Peer: peer.Addr()}, nil
}

// challengeAnnouncer is the caller's half of the handshake.
func challengeAnnouncer(conn *net.TCPConn, key callKey) (*Call, error) {
	own, peer := addressesOf(conn)
	seen := endpoints{Caller: toWire(own), Announcer: toWire(peer)}
	c := challenge{key: key}
	rand.Read(c.caller[:])
	err := readAfterGreeting(conn, &c.announcer)
	if err != nil {
		return nil, err
	}
	_, err = conn.Write(appendWire([]byte(greeting), reply{c.caller, c.prove(asCaller, seen)}))
	if err != nil {
		return nil, err
	}
	var theirs proof
	err = binary.Read(conn, binary.BigEndian, &theirs)
	if err != nil {
		return nil, err
	}
	if !c.verify(asAnnouncer, theirs) {
		return nil, ErrWrongKey
	}
	if theirs.Seen != seen {
		return nil, fmt.Errorf("%w: the call went %v, and arrived as one %v (connect the guests directly, or dial the listener's own address)", ErrTranslated, seen, theirs.Seen)
	}
	return &Call{Conn: conn, Own: own.Addr(), Peer: peer.Addr()}, nil
}

func readAfterGreeting(r io.Reader, into any) error {
	err := readGreeting(r)
	if err != nil {
		return err
	}
	return binary.Read(r, binary.BigEndian, into)
}

func addressesOf(conn *net.TCPConn) (own, peer netip.AddrPort) {
	local, _ := conn.LocalAddr().(*net.TCPAddr)
	remote, _ := conn.RemoteAddr().(*net.TCPAddr)
	return plainPort(local.AddrPort()), plainPort(remote.AddrPort())
}
