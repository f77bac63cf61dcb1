package compat

import (
	"bytes"
	"crypto/rand"
	"encoding/hex"
	"io"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/xensock/xensock"
	"github.com/xensock/xensock/grant"
	. "github.com/xensock/xensock/internal/testkit"
)

// If a test in this file fails, the last release can no longer talk to this one.
// Change the code, not the bytes. Packages modex, ringbuf and grant pin their own.

// dice stand in for the system's randomness, and can be made to throw only sevens.
type dice struct {
	io.Reader
	loaded atomic.Bool
}

var theDice = &dice{Reader: rand.Reader}

func init() { rand.Reader = theDice }

func (d *dice) Read(p []byte) (int, error) {
	if d.loaded.Load() {
		return copy(p, bytes.Repeat([]byte{7}, len(p))), nil
	}
	return d.Reader.Read(p)
}

func loadDice(t *testing.T) {
	theDice.loaded.Store(true)
	t.Cleanup(func() { theDice.loaded.Store(false) })
}

// expectHeard compares all that the peer has heard since the last call, except
// frames of kinds that come when they like. In want, … is any run of bytes.
func (p *peer) expectHeard(want ...string) {
	p.t.Helper()
	heard := slices.DeleteFunc(p.heard, func(s string) bool {
		return s == wake || len(s) == 16 && (kind(s[0]) == kindPing || kind(s[0]) == kindAck)
	})
	p.heard = nil
	for i := range max(len(heard), len(want)) {
		if i >= min(len(heard), len(want)) {
			p.t.Fatalf("heard %q, want %q", heard, want)
		}
		var parts []string
		for part := range strings.SplitSeq(want[i], "…") {
			parts = append(parts, hex.EncodeToString([]byte(part)))
		}
		if !regexp.MustCompile("^" + strings.Join(parts, "(..)*") + "$").MatchString(hex.EncodeToString([]byte(heard[i]))) {
			p.t.Errorf("heard %q,\nwant  %q", heard[i], want[i])
		}
	}
}

// awaitFrame waits for one of the frames that expectHeard leaves out.
func (p *peer) awaitFrame(want string) {
	for !slices.Contains(p.heard, want) {
		p.sleep()
	}
}

func fromHex(s string) string { return string(Must(hex.DecodeString(s))) }

const (
	opening = `{"oldest":1,"newest":1,"nonce":"HHHHHHHHHHHHHHHHHHHHHHHHHH",`
	wake    = "\x04\x00\x00\x00\x00\x00\x00\x00"
	// inRegion ends a stream's proposal.
	inRegion = `"require":true,"fixed":true,"ring_versions":[1],"backends":[{"kind":2,"scope":[48,49,50,51,52,53,54,55,56,57,97,98,99,100,101,102],"domain":1}]}`
	// The ticket's page and generation depend on when the process shows its card.
	goodOffer = "\x07\x00\x00\x00\x00\x00\x00\x5d" + `{"size":16384,"ticket":"…wMTIzNDU2Nzg5YWJjZGVm","proof":"BwcHBwcHBwcHBwcHBwcHBw=="}`
)

func TestVersion1BytesOfAStreamsHandshake(t *testing.T) {
	loadDice(t)
	config := xensock.Config{TCPOnly: true, Key: []byte("a key")}
	p, _ := first.connect(t, config, true)
	p.answerSocket("a key")
	p.expectHeard(
		"xensock\n\x00\x6f"+opening+`"socket":"dialer","domain":4294967295,"keyed":true}`,
		"xensock\n\x00\x38"+`{"proof":"Z3EIQVLP7Fnq9/IeddIUPjjyZsGaqC+7X5MET32JXYs="}`)

	p, _ = first.connect(t, config, false)
	p.dialSocket("a key")
	p.expectHeard(
		"xensock\n\x00\x71"+opening+`"socket":"listener","domain":4294967295,"keyed":true}`,
		"xensock\n\x00\x38"+`{"proof":"KMRexTsdrwQBe4k4EZ2dpeQN82OdnSaFETIG+KA+vZc="}`)

	p, _ = first.connect(t, config, false)
	p.socketHello("dialer", "another")
	p.hear()
	p.giveKeyProof("dialer", "another")
	p.hear()
	p.expectHeard("xensock\n…", "xensock\n…"+`{"refusal":"…"}`)

	p, _ = first.connect(t, xensock.Config{TCPOnly: true}, false)
	p.socketHello("dialer", "a key")
	p.hear()
	p.expectHeard("xensock\n…" + opening + `"socket":"listener","domain":4294967295,"refusal":"…"}`)
}

func TestVersion1BytesOfFramesAndPages(t *testing.T) {
	loadDice(t)
	seat, path := formatRegion(t)
	config := onRegion(path)
	config.PeerTimeout = 8 * time.Second // for a ping each second
	p, conn := first.socket(t, config, true, seat)
	p.expectHeard(
		"xensock\n\x00\x59"+opening+`"socket":"dialer","domain":1}`,
		"\x06\x00\x00\x00\x00\x00\x00\x9a"+`{"want":0,`+inRegion,
		goodOffer,
		"\x08\x00\x00\x00\x00\x00\x00\x02{}",
		"\x09\x00\x00\x00\x00\x00\x00\x0e"+`{"position":0}`)

	// The product sleeps as a reader, and then wakes the peer.
	pages := p.rings.other.mem
	read := start(func() (int, error) { return conn.Read(make([]byte, 2)) })
	Eventually(t, "the reader asks to be woken", func() bool { return word(pages, readerWakes).Load() > 0 })
	p.writeStream([]byte("hi"))
	word(p.rings.own.mem, readerWakes).Add(1)
	Check(t, Second(read()), Second(conn.Write([]byte("hello"))), Second(conn.Write([]byte("again"))))
	p.awaitFrame(wake)
	p.awaitFrame("\x03\x00\x00\x00\x00\x00\x00\x08" + "\x00\x00\x00\x00\x00\x00\x00\x80")
	want := make([]byte, 4096+16384)
	for offset, text := range map[int]string{
		0:    strings.Repeat("\x07", 16),
		16:   "guard 1", // optional, and ignored by an end that has no guarded rings
		512:  "\x41",
		640:  string(pages[640:641]), // however often it has asked
		4096: "\x05\x00\x00\x00\x00\x00\x00\x80hello",
		4160: "\x05\x00\x00\x00\x00\x01\x00\x80again",
	} {
		copy(want[offset:], text)
	}
	if !bytes.Equal(pages, want) {
		t.Errorf("the offer's pages begin\n%s", hex.Dump(pages[:4224]))
	}

	p.number(kindEnd, 2)
	Check(t, Second(io.Copy(io.Discard, conn)), conn.Close())
	for !p.closed {
		p.sleep()
	}
	p.expectHeard(
		"\x0a\x00\x00\x00\x00\x00\x00\x08"+"\x00\x00\x00\x00\x00\x00\x00\x0a",
		"\x04\x00\x00\x00\x00\x00\x00\x06closed",
		"\x06\x00\x00\x00\x00\x00\x00\x9a"+`{"want":2,`+inRegion,
		"\x09\x00\x00\x00\x00\x00\x00\x10"+`{"position":128}`)
	if rest, err := io.ReadAll(p.conn); len(rest) > 0 || err != nil {
		t.Errorf("after the last marker: %q, %v", rest, err)
	}
}

func TestVersion1BytesOfRefusals(t *testing.T) {
	loadDice(t)
	seat, path := formatRegion(t)

	// The peer offers pages that do not hold its proof, to an end that needs rings.
	config := onRegion(path)
	config.Domains = []grant.DomainID{ownDomain}
	p, _ := first.connect(t, config, true, seat)
	p.hear()
	p.hello(object{"socket": "listener", "domain": ownDomain})
	p.propose(wantRings)
	p.awaitStep(kindProposal)
	_, ticket := seat.offer(2 * pageSize)
	p.exchange(kindOffer, object{"size": pageSize, "ticket": ticket, "proof": noise(16)})
	p.exchange(kindVerdict, object{})
	for k := kindPing; k == kindPing; k, _ = p.readFrame() {
	}
	p.expectHeard(
		"xensock\n…",
		"\x06\x00\x00\x00\x00\x00\x00\x9a"+`{"want":0,`+inRegion,
		goodOffer,
		"\x08\x00\x00\x00…"+`{"refusal":"…","elsewhere":true}`,
		"\x05\x00\x00\x00…pages are not the peer's…")

	config = onRegion(path)
	config.RegionShare = pageSize
	p, _ = first.connect(t, config, true, seat)
	p.answerSocket("")
	p.propose(wantRings)
	p.awaitStep(kindProposal)
	p.exchange(kindOffer, object{"size": pageSize, "ticket": ticket, "proof": noise(16)})
	p.expectHeard("xensock\n…", "\x06…", "\x07\x00\x00\x00…"+`{"refusal":"…"}`)
}

func TestVersion2BytesOfCreditAndOfADrain(t *testing.T) {
	seat, path := formatRegion(t)
	j, ctx := second.join(t, path, 1), bounded(t)
	p := j.call(t, seat)
	p.round(wantRings)

	// A drain withdraws the rings, and says what is lacking.
	p.heard = nil
	Check(t, grant.DrainRegion(path, [16]byte{}))
	for p.rings != nil {
		p.sleep()
	}
	p.expectHeard("\x06\x00\x00\x00…"+`{"want":1,"ring_versions":[1],"backends":null,"lacks":"…"}`, "\x09…")

	// These frames add up to the 1 MiB for which credit is given. Each is received before the next
	// goes, because together they are more than a rank may leave unreceived.
	const frames, size = 64, 16<<10 - 8
	for range frames {
		p.send(record{tag: tagEager, payload: make([]byte, size)})
		Check(t, Second(j.rank.Recv(ctx, 1, make([]byte, size))))
	}
	const credit = "\x02\x00\x00\x00\x00\x00\x00\x08" + "\x00\x00\x00\x00\x00\x10\x00\x00"
	dataEnd := p.logEnd()
	p.awaitFrame(credit)
	before := p.heard[slices.Index(p.heard, credit)-1]
	count, isAck := strings.CutPrefix(before, "\x0b\x00\x00\x00\x00\x00\x00\x08")
	if !isAck || be.Uint64([]byte(count)) < uint64(dataEnd) {
		t.Errorf("the credit follows %q, and not an Ack of %d bytes or more", before, dataEnd)
	}
}
