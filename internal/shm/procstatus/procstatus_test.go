package procstatus

import (
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
)

func TestAnyCardFitsAPageAndKeepsItsSums(t *testing.T) {
	long := strings.Repeat(`"<\`+"\x00é", 1000)
	c := Status{PID: 1, Command: long, Label: long, Obstacle: long, Holds: slices.Repeat([]string{"region " + strings.Repeat("/dir", 40)}, 16)}
	var want Row
	for i := range uint64(1000) {
		row := Row{Peer: fmt.Sprint(i, long), TCP: 1, Why: long, TCPSent: i, SharedReceived: 1 << 50}
		c.Links, want = append(c.Links, row), want.Plus(row)
	}
	encoded := c.Encode()
	got := Must(Decode(encoded))
	var sum Row
	for _, row := range got.Links {
		sum = sum.Plus(row)
	}
	sum.Peer, sum.Why, want.Peer, want.Why = "", "", "", ""
	if len(encoded) > maxSize || sum != want {
		t.Errorf("%d bytes, with %+v for %+v", len(encoded), sum, want)
	}
}

func TestDamagedSheetIsNoCard(t *testing.T) {
	encoded := Status{PID: 7, Command: "app"}.Encode()
	for i := range encoded {
		damaged := slices.Clone(encoded)
		damaged[i] ^= 0x80
		if !errors.Is(Second(Decode(damaged)), ErrNone) || !errors.Is(Second(Decode(encoded[:i])), ErrNone) {
			t.Errorf("damage at byte %d went unnoticed", i)
		}
	}
}

func TestPublishedStatusIsFoundUntilClosed(t *testing.T) {
	own := func() []Status {
		return slices.DeleteFunc(Must(OfThisGuest()), func(c Status) bool { return c.PID != os.Getpid() })
	}
	c := self()
	c.Holds = []string{"xen"}
	var h File
	Check(t, h.Publish(Status{Label: strings.Repeat("x", 200)}.Encode()), h.Publish(c.Encode()))
	if got := own(); !reflect.DeepEqual(got, []Status{c}) {
		t.Errorf("got %+v, want %+v", got, c)
	}
	h.Close()
	if len(own()) > 0 {
		t.Error("it is still there")
	}
}

func TestAProcessWithoutAStatusIsNamed(t *testing.T) {
	file := Must(os.Open(RegionFile(t, 1)))
	defer file.Close()
	if got := Must(Without(file.Name())); !reflect.DeepEqual(got, []Status{self()}) {
		t.Errorf("got %+v", got)
	}
	var h File
	defer h.Close()
	Check(t, h.Publish(self().Encode()))
	if len(Must(Without(file.Name()))) > 0 {
		t.Error("it is named although it has a card")
	}
}

func TestSheetKeepsItsBytes(t *testing.T) {
	const want = "xscard\x00\x01\x57\x00\x00\x00\xf8\x1b\xe7\x44" + `{"pid":7,"command":"app","holds":["xen"],"links":[{"peer":"vm2","shm":1,"shm_sent":9}]}`
	if got := (Status{PID: 7, Command: "app", Holds: []string{"xen"}, Links: []Row{{Peer: "vm2", Shared: 1, SharedSent: 9}}}).Encode(); string(got) != want {
		t.Errorf("%q", got)
	}
}

func self() (c Status) {
	c.PID, c.Command = Self()
	return c
}
