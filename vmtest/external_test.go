//go:build guests

package vmtest

import (
	"io"
	"net"
	"path/filepath"
	"testing"
	"time"

	. "github.com/xensock/xensock/internal/testkit"
)

func TestSwitchOnStreams(t *testing.T) {
	l := Must(net.Listen("unix", filepath.Join(t.TempDir(), "switch")))
	defer l.Close()
	go Switch(l)
	a, b := Must(net.Dial("unix", l.Addr().String())), Must(net.Dial("unix", l.Addr().String()))
	defer a.Close()
	defer b.Close()
	const frame = "\x00\x00\x00\x0e" + "to them" + "from me"
	got := make([]byte, len(frame))
	Eventually(t, "both are plugged in", func() bool {
		Check(t, Second(io.WriteString(a, frame)), b.SetDeadline(time.Now().Add(time.Second)))
		return Second(io.ReadFull(b, got)) == nil
	})
	if string(got) != frame {
		t.Errorf("got %q", got)
	}
	// A length that is out of range unplugs its sender.
	Check(t, Second(io.WriteString(a, "\xff\xff\xff\xff")), a.SetDeadline(time.Now().Add(time.Minute)), Second(io.ReadAll(a)))
}
