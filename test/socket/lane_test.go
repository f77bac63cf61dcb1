package socket

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/xensock/xensock"
	"github.com/xensock/xensock/grant"
	. "github.com/xensock/xensock/internal/testkit"
)

// pagesInUse returns how many pages of the world's region file are taken.
func (w world) pagesInUse() int {
	space := Must(grant.InspectRegion(w.Region)).Space
	return int(space.Total-space.Free) / grant.PageSize
}

// lanePages is what both ends of a new connection take together.
const lanePages = 10

func TestIdleConnectionsGiveTheirPagesBack(t *testing.T) {
	t.Parallel()
	strict := newWorld("tcp", grant.Region, RegionFile(t, 4<<20))
	usual, fixed := strict.with(lazy), strict.with(withDomains(1))
	keeper, conns := echoing(t, fixed, fixed), []*xensock.Conn{echoing(t, usual, usual), echoing(t, strict, strict)}
	for _, c := range conns {
		join(t, c)
	}
	busy := strict.pagesInUse()
	for _, c := range conns {
		Eventually(t, "it has left for being idle", func() bool { s := c.Status(); return !s.Shared && strings.Contains(s.Why, "idle") })
	}
	Eventually(t, "the pages are free", func() bool { return strict.pagesInUse() <= busy-len(conns)*lanePages })
	Check(t, fixed.checkPath(keeper), ping(keeper, 1000), fixed.checkPath(keeper))

	Check(t, ping(conns[1], 1))
	Eventually(t, "one use brings back a connection that requires shared memory", func() bool { return conns[1].Status().Shared })
	for _, c := range conns {
		join(t, c)
	}
}

func TestStrangersGetNoPage(t *testing.T) {
	t.Parallel()
	w := optional(RegionFile(t, 4<<20))
	address := w.start(t, order{Role: echo}).address
	before := w.offers()
	call := func(network, address, words string) net.Conn {
		c := Must(net.Dial(network, address))
		t.Cleanup(func() { c.Close() })
		Check(t, c.SetDeadline(time.Now().Add(hang)), Second(io.WriteString(c, words)))
		return c
	}
	plain := call("tcp", address, "")
	for range 100 {
		Check(t, ping(plain, 1000))
	}

	const greeting = "xsneigh\x02"
	message := func(text string) string {
		return string(binary.BigEndian.AppendUint16([]byte{1}, uint16(len(text)))) + text
	}
	open := func(id string) string {
		return greeting + message(`{"step":"open","body":{"link":"`+id+`"}}`)
	}
	link := linkName(address) + "0"
	call("unix", link, "")
	call("unix", link, greeting)
	for _, nonsense := range []string{"GET / HTTP/1.1\r\n\r\n", greeting + "\x07", greeting + message("{"), open("a") + "\x07", open("b") + message("{"), open("c") + message(`{"join":1,"step":"claim","body":7}`)} {
		if _, err := io.ReadAll(call("unix", link, nonsense)); os.IsTimeout(err) {
			t.Errorf("the listener has put up with %q", nonsense)
		}
	}
	// This one claims the plain connection, but does not know its bytes.
	claim := fmt.Sprintf(`{"join":1,"step":"claim","body":{"ends":{"Local":%q,"Remote":%q}}}`, plain.LocalAddr(), address)
	liar := call("unix", link, open("d")+message(claim)+message(`{"join":1,"step":"terms","body":{"board":true}}`))
	for heard := []byte{}; !bytes.Contains(heard, []byte("not seen the same bytes")); {
		more := make([]byte, 1000)
		n, err := liar.Read(more)
		Check(t, err)
		heard = append(heard, more[:n]...)
	}
	if offers := w.offers() - before; offers > 0 {
		t.Errorf("pages were offered %d times", offers)
	}
	Check(t, ping(plain, 1000))
	join(t, w.dial(t, address))
}

// linkName is the start of the names of the Unix sockets on which a listener takes links.
func linkName(address string) string {
	_, port, _ := net.SplitHostPort(address)
	return "@xensock-neighbour-" + port + "-"
}

func TestRingsGrowInEachDirection(t *testing.T) {
	onSharedMemory(t, func(t *testing.T, w world) {
		w.RingSize = 256 << 10
		for _, dialerWrites := range []bool{true, false} {
			reader, writer := w.pair(t)
			if dialerWrites {
				reader, writer = writer, reader
			}
			first := reader.Status().RingSize
			sent, got := pattern(1<<20), make([]byte, 1<<20)
			Eventually(t, "the ring has grown to RingSize", func() bool {
				Check(t, Together(func() error { return Second(writer.Write(sent)) }, func() error {
					time.Sleep(10 * time.Millisecond) // so that the ring fills
					return Second(io.ReadFull(reader, got))
				}))
				if !bytes.Equal(got, sent) {
					t.Fatal("other bytes have arrived")
				}
				return writer.Status().RingSize == w.RingSize
			})
			Check(t, w.checkBulkPath(reader, writer))
			if s := reader.Status(); s.RingSize != first {
				t.Errorf("a ring that was never used has grown from %d: %v", first, s)
			}
		}
	})
}

func TestAWriterGoesRoundAFullRingAndComesBack(t *testing.T) {
	onTCPNetworks(t, func(t *testing.T, w world) {
		a, b := w.pair(t)
		sent := pattern(fillUp(t, a))
		if s := a.Status(); (s.TCPBytes.Sent == 0) != w.fixed() || s.SharedBytes.Sent == 0 {
			t.Errorf("with a reader that does not read: %v", s)
		}
		got := make([]byte, len(sent))
		Check(t, Second(io.ReadFull(b, got)))
		if !bytes.Equal(got, sent) {
			t.Error("other bytes have arrived")
		}
		go pipe(b, b)
		join(t, a)
	})
}

func TestALaneIsUsedAgain(t *testing.T) {
	t.Parallel()
	w := newWorld("tcp", grant.Region, RegionFile(t, 8<<20))
	l := w.listen(t)
	reused, round := 0, 0
	Eventually(t, "connections get lanes without new pages", func() bool {
		round++
		before := w.offers()
		a, b := w.dial(t, l.Addr().String()), accept(t, l)
		if w.offers() == before {
			reused++
		}
		// What the last connection has left unread must not come out of this one.
		want := fmt.Sprintf("%9d", round)
		for _, ends := range [][2]*xensock.Conn{{a, b}, {b, a}} {
			got := make([]byte, len(want))
			Check(t, Second(io.WriteString(ends[0], want)), Second(io.WriteString(ends[0], "left unread")), Second(io.ReadFull(ends[1], got)))
			if string(got) != want {
				t.Fatalf("connection %d has read %q", round, got)
			}
		}
		Check(t, w.checkPath(a, b), a.Close(), b.Close())
		return reused == 10
	})
	Check(t, l.Close())
	Eventually(t, "the spare lanes and the link are given back", func() bool { return w.pagesInUse() == 0 })
}

func TestOneLinkServesManyConnectionsAndListeners(t *testing.T) {
	t.Parallel()
	w := newWorld("tcp", grant.Region, RegionFile(t, 8<<20))
	var names []string
	var dials []func() error
	for range 3 {
		l := w.listen(t)
		go echoAll(l)
		names = append(names, linkName(l.Addr().String()))
		for range 15 {
			dials = append(dials, func() error {
				c, err := w.tryDial(l.Addr().String())
				if err != nil {
					return err
				}
				t.Cleanup(func() { c.Close() })
				if err := ping(c, 1000); err != nil {
					return err
				}
				return w.checkPath(c)
			})
		}
	}
	Check(t, Together(dials...))
	// Each name is that of a listening socket, and of those that it has accepted. The wait is
	// shorter than that after which unused links end.
	links := 0
	for began := time.Now(); links != 1 && time.Since(began) < 4*time.Second; time.Sleep(10 * time.Millisecond) {
		table := string(Must(os.ReadFile("/proc/net/unix")))
		links = 0
		for _, name := range names {
			links += strings.Count(table, name) - 1
		}
	}
	if links != 1 {
		t.Errorf("%d links", links)
	}
}
