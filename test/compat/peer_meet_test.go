package compat

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"io"
	"maps"
	"net"
	"slices"
	"testing"
	"time"

	. "github.com/xensock/xensock/internal/testkit"
)

const patience = time.Minute

var be, le = binary.BigEndian, binary.LittleEndian

// An object is JSON on its way out.
type object map[string]any

// A release is what a peer speaks.
type release struct {
	oldest, newest int
	ringVersions   []int
	// novel adds fields, kinds of field and back ends that version 1 does not have.
	novel bool
}

var (
	first  = release{oldest: 1, newest: 1, ringVersions: []int{1}}
	second = release{oldest: 2, newest: 2, ringVersions: []int{1}}
	later  = release{oldest: 1, newest: 7, ringVersions: []int{3, 2, 1}, novel: true}
)

func (r release) encode(o object) []byte {
	if r.novel {
		o = maps.Clone(o)
		o["novelty"] = object{"want": "more", "size": []float64{1.5}}
	}
	return Must(json.Marshal(o))
}

// addressRecord describes rank 1 of job 0, in no domain.
func (r release) addressRecord(secret [32]byte, addrs ...*net.TCPAddr) []byte {
	version, fields, more := uint16(1), []byte(nil), []byte(nil)
	add := func(kind uint16, parts ...[]byte) {
		value := slices.Concat(parts...)
		fields = append(be.AppendUint16(be.AppendUint16(fields, kind), uint16(len(value))), value...)
	}
	if r.novel {
		version, more = 4, []byte("more")
		add(0x7777, more)
	}
	boot := bootID()
	add(3, secret[:], more)
	add(1, be.AppendUint64(nil, 1), more)
	add(2, be.AppendUint32(nil, noDomain), boot[:], make([]byte, 32), more)
	add(4, []byte("elsewhere"))
	for _, addr := range addrs {
		add(6, be.AppendUint16(nil, uint16(addr.Port)), addr.IP.To4(), more)
	}
	return append(be.AppendUint32(be.AppendUint16(nil, version), uint32(len(fields))), fields...)
}

// field returns the last value of one kind in an address record.
func field(record []byte, kind uint16) (value []byte) {
	for rest := record[6:]; len(rest) > 0; rest = rest[4+be.Uint16(rest[2:]):] {
		if be.Uint16(rest) == kind {
			value = rest[4:][:be.Uint16(rest[2:])]
		}
	}
	return value
}

// A peer is one end of a link. It has one goroutine, and ends the test on any fault.
type peer struct {
	release
	t        *testing.T
	conn     net.Conn
	messages []byte
	// heard is the handshake's parts and then the frames, as they came.
	heard []string
	paths
	rankLink
}

func (r release) peer(t *testing.T, backends ...backend) *peer {
	return &peer{release: r, t: t, paths: paths{backends: backends, credit: 4 << 20}}
}

func (r release) on(t *testing.T, conn net.Conn, backends ...backend) *peer {
	p := r.peer(t, backends...)
	p.use(conn)
	return p
}

// use readies the peer for a handshake on conn.
func (p *peer) use(conn net.Conn) {
	p.t.Cleanup(func() { conn.Close() })
	Check(p.t, conn.SetDeadline(time.Now().Add(patience)))
	p.conn, p.messages = conn, nil
}

func (p *peer) write(parts ...[]byte) {
	p.t.Helper()
	Check(p.t, Second(p.conn.Write(slices.Concat(parts...))))
}

func (p *peer) read(n int) []byte {
	p.t.Helper()
	b := make([]byte, n)
	Check(p.t, Second(io.ReadFull(p.conn, b)))
	return b
}

func (p *peer) expect(what string, want []byte) {
	p.t.Helper()
	got := p.read(len(want))
	p.heard = append(p.heard, string(got))
	if !slices.Equal(got, want) {
		p.t.Fatalf("%s is %q, not %q", what, got, want)
	}
}

// A message has the fields of all that the other end may send in a handshake.
type message struct {
	Oldest, Newest   int
	Record, Proof    []byte
	Socket, Refusal  string
	Redial           bool
	Serial, Received int
	Ended            string
}

func (p *peer) say(o object) {
	body := p.encode(o)
	whole := slices.Concat([]byte("xensock\n"), be.AppendUint16(nil, uint16(len(body))), body)
	p.messages = append(p.messages, whole...)
	p.write(whole)
}

func (p *peer) hear() (m message) {
	p.t.Helper()
	head := p.read(10)
	body := p.read(int(be.Uint16(head[8:])))
	p.messages, p.heard = slices.Concat(p.messages, head, body), append(p.heard, string(head)+string(body))
	Check(p.t, json.Unmarshal(body, &m))
	if string(head[:8]) != "xensock\n" {
		p.t.Fatalf("a message starts with %q", head)
	}
	return m
}

func (p *peer) hello(o object) {
	o["oldest"], o["newest"], o["nonce"] = p.oldest, p.newest, "not fresh, for the sake of fixed bytes"
	p.say(o)
}

func mac(key []byte, parts ...[]byte) []byte {
	h := hmac.New(sha256.New, key)
	h.Write(slices.Concat(parts...))
	return h.Sum(nil)
}

func (p *peer) proof(key [32]byte, role string) []byte { return mac(key[:], []byte(role), p.messages) }

func (p *peer) socketHello(role, key string) {
	p.hello(object{"socket": role, "domain": uint32(noDomain), "keyed": key != ""})
}

func (p *peer) giveKeyProof(role, key string) {
	p.say(object{"proof": p.proof(sha256.Sum256([]byte(key)), role)})
}

func (p *peer) checkKeyProof(role, key string) {
	if want := p.proof(sha256.Sum256([]byte(key)), role); !slices.Equal(p.hear().Proof, want) {
		p.t.Fatalf("the %s has the wrong proof", role)
	}
}

func (p *peer) dialSocket(key string) {
	p.socketHello("dialer", key)
	if h := p.hear(); h.Socket != "listener" || h.Refusal != "" {
		p.t.Fatalf("the hello is %+v", h)
	} else if key != "" {
		p.giveKeyProof("dialer", key)
		p.checkKeyProof("listener", key)
	}
}

func (p *peer) answerSocket(key string) {
	if h := p.hear(); h.Socket != "dialer" {
		p.t.Fatalf("the hello is %+v", h)
	}
	p.socketHello("listener", key)
	if key != "" {
		p.checkKeyProof("dialer", key)
		p.giveKeyProof("listener", key)
	}
}
