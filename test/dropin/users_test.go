package dropin

import (
	"bufio"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/xensock/xensock"
	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/neighbour"
	"github.com/xensock/xensock/internal/shm/pool"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/shmtest"
)

func init() {
	parts["false listener"] = playFalseListener
	parts["false dialer"] = playFalseDialer
}

const otherUser = "65534"

func needRoot(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can start a process of another user")
	}
}

// becomeUser returns the back ends of the process, which is then that user's.
func becomeUser(uid string) *pool.View {
	Must(0, syscall.Setuid(Must(strconv.Atoi(uid))))
	return pool.New("").View(pool.Options{Kinds: []grant.Kind{grant.Local}})
}

// A linkMessage is a step of a join, with those fields that the tests need.
type linkMessage struct {
	Join int    `json:"join"`
	Step string `json:"step"`
	Body struct {
		Ends      struct{ Local, Remote netip.AddrPort } `json:"ends"`
		Challenge struct {
			Length int    `json:"length"`
			Nonce  string `json:"nonce"`
		} `json:"challenge"`
		Proof []byte `json:"proof"`
		Text  string `json:"text"`
		Link  string `json:"link"`
	} `json:"body"`
}

func (m *linkMessage) send(w io.Writer) error {
	encoded := Must(json.Marshal(m))
	return Second(w.Write(append(binary.BigEndian.AppendUint16([]byte{1}, uint16(len(encoded))), encoded...)))
}

func (m *linkMessage) receive(r io.Reader) error {
	var head [3]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return err
	}
	encoded := make([]byte, binary.BigEndian.Uint16(head[1:]))
	return errors.Join(Second(io.ReadFull(r, encoded)), json.Unmarshal(encoded, m))
}

// playFalseListener takes a user, an address, and whether its card is urgent. It answers
// each claim as one who knows the first bytes of the connection, and prints the reply.
func playFalseListener(args []string) error {
	listing := neighbour.Listing{Owner: neighbour.ID{1}, Addr: netip.MustParseAddrPort(args[1]), Urgent: args[2] == "true"}
	neighbour.Announce(becomeUser(args[0]), listing, 0, func(call *neighbour.Call) {
		go func() {
			for in, m := bufio.NewReader(call.Conn), new(linkMessage); m.receive(in) == nil; m = new(linkMessage) {
				if m.Step == "open" {
					continue
				}
				if m.Step != "claim" {
					fmt.Println(m.Step, m.Body.Text)
					continue
				}
				mac := hmac.New(sha256.New, []byte(m.Body.Challenge.Nonce))
				fmt.Fprint(mac, false)
				mac.Write(text(0, m.Body.Challenge.Length))
				answer := linkMessage{Join: m.Join, Step: "answer"}
				answer.Body.Proof = mac.Sum(nil)
				_ = answer.send(call.Conn) // the next receive fails too
			}
		}()
	})
	fmt.Println("ready")
	select {}
}

// talk sends the text both ways, so that its start is the first bytes of each direction.
func talk(a, b conn) func() error {
	const size = 100
	return func() error {
		if err := errors.Join(sendText(a, 0, size), sendText(b, 0, size)); err != nil {
			return err
		}
		return errors.Join(receiveText(a, 0, size), receiveText(b, 0, size))
	}
}

func TestAnotherUsersCardGetsNothing(t *testing.T) {
	needRoot(t)
	t.Parallel()
	for name, c := range map[string]struct {
		user         string
		urgent, wrap bool
		reply        string
	}{
		"before the real one": {user: otherUser, wrap: true, reply: "refusal user " + otherUser},
		"for a plain server":  {user: otherUser, reply: "refusal user " + otherUser},
		// This card is asked during the dial, when the connection may have no owner yet.
		"urgent": {user: otherUser, urgent: true, reply: "refusal"},
		// This shows that the false listener lacks nothing but the user.
		"of the same user": {user: "0", reply: "terms"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cfg := private(configFor(""))
			l := listenPlain(t)
			stranger := shmtest.StartChild(t, "false listener", 0, c.user, l.Addr().String(), fmt.Sprint(c.urgent))
			if line := stranger.Line(); line != "ready" {
				t.Fatal(line, stranger.Kill())
			}
			if c.wrap {
				l = Must((&xensock.ListenConfig{Config: cfg}).Wrap(l))
				defer l.Close()
			}
			a, b := dial(t, cfg, l.Addr().String()), accept(t, l)
			round := talk(a, b)
			replies := make(chan string, 1)
			go func() { replies <- stranger.Line() }()
			Eventually(t, "the stranger has had a reply", func() bool {
				Check(t, round())
				return len(replies) > 0
			})
			if reply := <-replies; !strings.HasPrefix(reply, c.reply) {
				t.Errorf("the stranger has got %q, want %q", reply, c.reply)
			}
			if c.wrap {
				Check(t, untilShared(a, round))
			} else if Check(t, round()); status(a).Shared {
				t.Errorf("the connection has joined: %v", status(a))
			}
			Check(t, a.CloseWrite(), wantEOF(b), b.CloseWrite(), wantEOF(a))
		})
	}
}

// playFalseDialer takes a user, the two addresses of a connection, and how many times to
// claim it. It prints each reply.
func playFalseDialer(args []string) error {
	var claim linkMessage
	claim.Step = "claim"
	ends := &claim.Body.Ends
	ends.Local, ends.Remote = netip.MustParseAddrPort(args[1]), netip.MustParseAddrPort(args[2])
	claim.Body.Challenge.Length = 1
	found, err := neighbour.Find(context.Background(), becomeUser(args[0]), ends.Local, ends.Remote, neighbour.Search{})
	if len(found) != 1 {
		return errors.Join(fmt.Errorf("found %d cards", len(found)), err)
	}
	call, err := found[0].Call(context.Background())
	if err != nil {
		return err
	}
	open := linkMessage{Step: "open"}
	open.Body.Link = fmt.Sprint(os.Getpid())
	if err := open.send(call.Conn); err != nil {
		return err
	}
	for claim.Join = 1; claim.Join <= Must(strconv.Atoi(args[3])); claim.Join++ {
		var reply linkMessage
		if err := errors.Join(claim.send(call.Conn), reply.receive(call.Conn)); err != nil {
			return err
		}
		fmt.Println(reply.Step, reply.Body.Text)
	}
	return nil
}

func TestAnotherUsersClaimGetsNothing(t *testing.T) {
	needRoot(t)
	t.Parallel()
	for _, joined := range []bool{false, true} {
		t.Run(fmt.Sprint("joined=", joined), func(t *testing.T) {
			t.Parallel()
			a, b := connectAndMaybeJoin(t, private(configFor("")), joined)
			claim := func(user string, times int, want string) {
				t.Helper()
				stranger := shmtest.StartChild(t, "false dialer", 0, user, a.LocalAddr().String(), a.RemoteAddr().String(), fmt.Sprint(times))
				for range times {
					if reply := stranger.Line(); !strings.HasPrefix(reply, want) {
						t.Fatalf("user %s has got %q, want %q\n%s", user, reply, want, stranger.Kill())
					}
				}
			}
			Check(t, exchange(a, b, 0))
			// So many claims would use up the connection's allowance of false ones, if they counted.
			claim(otherUser, 10, "refusal user "+otherUser)
			if !joined && status(b).Shared {
				t.Errorf("the connection has joined: %v", status(b))
			}
			join(t, a, b)
			// This shows that the claim lacks nothing but the user.
			claim("0", 1, "answer")
		})
	}
}
