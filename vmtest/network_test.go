package vmtest

import (
	"slices"
	"testing"
	"time"
)

func TestSwitch(t *testing.T) {
	var n network
	if err := n.connect(3); err != nil {
		t.Fatal(err)
	}
	defer n.close()
	for _, cable := range n.cables {
		if err := cable.SetDeadline(time.Now().Add(30 * time.Second)); err != nil {
			t.Fatal(err)
		}
	}
	send := func(from int, to macAddress, text string) {
		t.Helper()
		source := macAt(from)
		if _, err := n.cables[from].Write(slices.Concat(to[:], source[:], []byte(text))); err != nil {
			t.Fatal(err)
		}
	}
	expect := func(at int, text string) {
		t.Helper()
		buf := make([]byte, 100)
		size, err := n.cables[at].Read(buf)
		if err != nil || string(buf[2*len(macAddress{}):size]) != text {
			t.Fatalf("guest %d got %q, %v; want %q", at, buf[:size], err, text)
		}
	}

	send(1, macAt(0), "for a guest that has not spoken")
	expect(0, "for a guest that has not spoken")
	expect(2, "for a guest that has not spoken")
	send(0, macAt(1), "unicast")
	send(0, macAddress{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}, "broadcast")
	expect(1, "unicast")
	expect(1, "broadcast")
	expect(2, "broadcast")
	send(2, macAt(0), "no echo came first")
	expect(0, "no echo came first")

	for range 3 * queueLength {
		send(0, macAt(2), "for a guest that has stopped reading")
	}
	send(0, macAt(1), "still flowing")
	expect(1, "still flowing")
}
