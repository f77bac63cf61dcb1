package compat

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/internal/node"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/linktest"
	"github.com/xensock/xensock/modex"
)

var productSecret = [32]byte{9}

// A pair is a node of the product, and a peer as rank 1. They have no back end in common.
type pair struct {
	*peer
	product *node.Peer
	// dials says whether the product makes the connections.
	dials                         bool
	productListener, peerListener net.Listener
}

// inEachRole runs a test with the product as leader and follower, and as dialer and acceptor.
// The pair has had its first round.
func inEachRole(t *testing.T, test func(t *testing.T, p pair)) {
	for role, rank := range map[string]uint32{"leads": 0, "follows": 2} {
		t.Run(role, func(t *testing.T) {
			eitherWay(t, func(t *testing.T, dials bool) { test(t, newPair(t, rank, dials)) })
		})
	}
}

func newPair(t *testing.T, rank uint32, dials bool) pair {
	p := pair{peer: second.peer(t), dials: dials, productListener: listen(t), peerListener: listen(t)}
	p.leads = rank > 1
	// The peer never uses this address, which is fixed for the sake of the record's bytes.
	addrs := []netip.AddrPort{netip.MustParseAddrPort("127.0.0.1:258")}
	self := modex.Record{Process: modex.Process{Rank: rank}, Domain: 7, Guest: modex.ID{1}, Secret: productSecret, Host: "vm", Addrs: addrs}
	n := Must(node.New(node.Config{
		Self: self, Listeners: []net.Listener{p.productListener},
		Config: link.Config{Backends: linktest.Fixed{}, RingSize: grant.PageSize},
	}))
	t.Cleanup(func() {
		p.product.Fail(net.ErrClosed)
		_ = n.Close(bounded(t))
	})
	addr := netip.MustParseAddrPort(p.peerListener.Addr().String())
	p.product = n.Peer(modex.Record{Process: modex.Process{Rank: 1}, Guest: self.Guest, Secret: peerSecret, Addrs: []netip.AddrPort{addr}})
	if dials {
		_ = p.product.TrySend(new(link.Outgoing)) // this only starts the link
	}
	p.connect()
	p.round(wantRings)
	return p
}

// connect gives the link a new connection.
func (p pair) connect() {
	if p.dials {
		p.use(Must(p.peerListener.Accept()))
		p.answerRank(productSecret)
	} else {
		p.use(Must(net.Dial("tcp", p.productListener.Addr().String())))
		p.dialRank(productSecret, peerSecret, p.peerListener.Addr())
	}
	p.arbitrate()
}

// callAside returns a second peer of the same rank, which has proved itself on a call of its own.
func (p pair) callAside(secret [32]byte) *peer {
	caller := second.on(p.t, Must(net.Dial("tcp", p.productListener.Addr().String())))
	caller.dialRank(productSecret, secret, p.peerListener.Addr())
	caller.heard = nil
	return caller
}

// expectRefusal calls, and expects a standing that says that there is no link.
func (p pair) expectRefusal(secret [32]byte, why string) {
	caller := p.callAside(secret)
	if !p.leads {
		caller.say(object{"serial": p.lost})
	}
	caller.hear()
	caller.expectHeard(asMessage(`{"ended":"` + why + `"}`))
}

func asMessage(json string) string {
	return "xensock\n" + string(be.AppendUint16(nil, uint16(len(json)))) + json
}

func TestVersion2BytesOfARanksHandshake(t *testing.T) {
	const (
		hello         = "xensock\n\x00\x3c" + `{"oldest":2,"newest":2,"nonce":"HHHHHHHHHHHHHHHHHHHHHHHHHH"}`
		dialerProof   = "5d5da25e54afb60eb4e2e29bed4aa6eb4c10394e984ed1cb10e1ab5f2d155c37"
		acceptorProof = "6b5dd431ec06347cd20e89f717bf66ee76120a6af81dac282dddbb17f1d060a2"
		sealedSecret  = "f20741cc5bb293134395c65ec21e6cdd2f4dc3312995418ced1863370d3bfc4d"
	)
	loadDice(t)
	inEachRole(t, func(t *testing.T, p pair) {
		rank, standings := "00000000", []string{"xensock\n\x00\x0c" + `{"serial":1}`}
		if p.leads {
			rank, standings = "00000002", []string{"xensock\n\x00\x02{}", standings[0]}
		}
		want := []string{hello, fromHex(acceptorProof)}
		if p.dials {
			record := fromHex("0001" + "0000007c" + "00010008" + "00000000" + rank + "00020034" + "00000007" + "01" + strings.Repeat("00", 47) +
				"00030020" + sealedSecret + "00040002" + "766d" + "00050000" + "00060006" + "0102" + "7f000001")
			want = []string{hello, fromHex(dialerProof), asMessage(`{"record":"` + base64.StdEncoding.EncodeToString([]byte(record)) + `"}`)}
		}
		p.expectHeard(append(append(want, standings...),
			"\x06\x00\x00\x00\x00\x00\x00\x2e"+`{"want":0,"ring_versions":[1],"backends":null}`,
			"\x09\x00\x00\x00\x00\x00\x00\x0e"+`{"position":0}`)...)

		// A connection that comes second is dropped, and another process is refused.
		late := p.callAside(peerSecret)
		if p.leads {
			late.hear()
			late.expectHeard(asMessage("{}"))
			late.say(object{"serial": 1})
		} else {
			late.say(object{})
		}
		if rest, err := io.ReadAll(late.conn); string(rest) != asMessage("{}") || err != nil {
			t.Errorf("a second connection gets %q, %v", rest, err)
		}
		p.expectRefusal([32]byte{4}, "another process of your job and rank has this link")

		sent := start(func() (struct{}, error) {
			return struct{}{}, p.product.Send(bounded(t), &link.Outgoing{Tag: 0x41, Body: make([]byte, 256<<10+1)})
		})
		p.recvMessage()
		p.expectHeard("\x01\x41\x01\x00\x00\x04\x00\x00…", "\x01\x41\x02\x00\x00\x00\x00\x01\x00")
		Check(t, Second(sent()))
	})
}

func TestVersion2BytesOfAReconnection(t *testing.T) {
	inEachRole(t, func(t *testing.T, p pair) {
		// The product has read the whole first round once it has a message.
		p.sendMessage(1, []byte("hello"))
		Check(t, Second(p.product.Recv(bounded(t))))
		p.cut()
		p.heard = nil
		p.connect()
		want := []string{"xensock\n…", "…"}
		if p.dials {
			want = append(want, "xensock\n…"+`{"record":"…","redial":true}`)
		}
		if p.leads && p.dials {
			want = append(want, asMessage(`{"serial":1}`))
		} else if p.leads {
			want = append(want, "xensock\n…") // it may not have seen the cut yet
		}
		p.expectHeard(append(want, asMessage(fmt.Sprintf(`{"serial":2,"received":%d}`, p.logEnd())))...)
	})
}

func TestBothEndsReplayFromTheMiddleOfAFrame(t *testing.T) {
	inEachRole(t, func(t *testing.T, p pair) {
		ctx := bounded(t)
		// The six add up to more than the credit, so the logs must be trimmed on the way.
		for i := range 6 {
			out, back := noise(900<<10+i), noise(800<<10+i)
			sent := start(func() (struct{}, error) {
				return struct{}{}, p.product.Send(ctx, &link.Outgoing{Tag: 1, Body: out})
			})
			p.reach = p.logEnd() + 1000*i + 3
			p.sendMessage(2, back)
			p.fill(1000*i + 3)
			p.cut()
			p.connect()

			if tag, got := p.recvMessage(); tag != 1 || !bytes.Equal(got, out) {
				t.Fatalf("after cut %d, the peer has %d other bytes with tag %d", i, len(got), tag)
			}
			if got := Must(p.product.Recv(ctx)); got.Tag != 2 || !bytes.Equal(got.Payload, back) {
				t.Fatalf("after cut %d, the product has %d other bytes with tag %d", i, len(got.Payload), got.Tag)
			}
			Check(t, Second(sent()))
			p.heard = nil
		}
	})
}

func TestACloseOutlastsTheLossOfTheLastAck(t *testing.T) {
	inEachRole(t, func(t *testing.T, p pair) {
		closed := start(func() (struct{}, error) { return struct{}{}, p.product.Close(bounded(t)) })
		p.heard = nil
		for !p.closed {
			p.sleep()
		}
		if before := p.heard[len(p.heard)-2]; kind(before[0]) != kindAck {
			t.Errorf("the last marker follows %q", before)
		}
		p.awaitLastAck()

		// The product is still there, and takes the count in the standing for the Ack.
		p.cut()
		p.connect()
		Check(t, Second(closed()))
		p.expectRefusal(peerSecret, "closed")
	})
}
