package xen

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"golang.org/x/sys/unix"
)

func TestWireFormat(t *testing.T) {
	m := message{opRead, 0x0102, "domid\x00"}
	wire := []byte("\x02\x00\x00\x00\x02\x01\x00\x00\x00\x00\x00\x00\x06\x00\x00\x00domid\x00")
	if got := m.encode(); !bytes.Equal(got, wire) {
		t.Errorf("encoded as %q", got)
	}
	if got, err := readMessage(iotest.OneByteReader(bytes.NewReader(wire))); got != m || err != nil {
		t.Errorf("read %+v, %v", got, err)
	}
	for n := range wire {
		if got, err := readMessage(bytes.NewReader(wire[:n])); err == nil {
			t.Errorf("read %+v from %d bytes", got, n)
		}
	}
	if _, err := readMessage(bytes.NewReader(message{payload: strings.Repeat("x", maxPayload+1)}.encode())); err == nil {
		t.Error("read a message that is too long")
	}
}

func TestParsing(t *testing.T) {
	for payload, want := range map[string][]string{"": nil, "0\x0012\x00": {"0", "12"}, "a\x00b": {"a", "b"}} {
		if got := fields(payload); !slices.Equal(got, want) {
			t.Errorf("fields(%q) = %q", payload, got)
		}
	}
	for payload, want := range map[string]error{"ENOENT\x00": fs.ErrNotExist, "EACCES\x00": fs.ErrPermission, "E2BIG": unix.E2BIG} {
		if got := parseError(payload); !errors.Is(got, want) {
			t.Errorf("parseError(%q) = %v", payload, got)
		}
	}
	if got := parseError("EQUOTA\x00").Error(); got != `error "EQUOTA"` {
		t.Errorf("an unknown error reads %q", got)
	}
	for text, valid := range map[string]bool{"0": true, "32751": true, "32752": false, "65537": false, "-1": false, "": false} {
		if _, err := ParseDomain(text); (err == nil) != valid {
			t.Errorf("ParseDomain(%q): %v", text, err)
		}
	}
}

// scripted returns a Store whose requests get the replies that answer gives.
func scripted(t *testing.T, timeout time.Duration, answer func(message) []message) *Store {
	near, far := net.Pipe()
	go func() {
		for request, err := readMessage(far); err == nil; request, err = readMessage(far) {
			for _, reply := range answer(request) {
				_, _ = far.Write(reply.encode()) // the next read fails too
			}
		}
	}()
	s := newStore(near, timeout)
	t.Cleanup(func() { s.Close() })
	return s
}

func TestRepliesFindTheirRequests(t *testing.T) {
	s := scripted(t, time.Minute, func(m message) []message {
		switch m.payload {
		case "domid\x00":
			return []message{{opRead, m.id - 1, "late"}, {opWatchEvent, 0, "broken"}, {opWatchEvent, m.id, "a\x00b\x00"}, {opRead, m.id, "7"}, {opRead, m.id, "twice"}}
		case "x\x00n0\x00r7\x00":
			return []message{{opSetPerms, m.id, "OK\x00"}}
		}
		return []message{{opError, m.id, "ENOENT\x00"}}
	})
	if self, err := s.Self(); self != 7 || err != nil {
		t.Errorf("Self: %d, %v", self, err)
	}
	if err := s.ShareWith("x", 0, 7); err != nil {
		t.Error(err)
	}
	if id, err := s.HostID(); id != "" || err != nil {
		t.Errorf("a host ID that is not set: %q, %v", id, err)
	}
	if _, err := s.Read("gone"); !errors.Is(err, fs.ErrNotExist) || !strings.HasPrefix(err.Error(), "cannot read gone in xenstore: ") {
		t.Errorf("a missing node: %v", err)
	}
	if _, err := s.Read("a\x00b"); !errors.Is(err, unix.EINVAL) {
		t.Errorf("a path with a zero byte: %v", err)
	}
	if err := s.Write("x", strings.Repeat("v", maxPayload)); !errors.Is(err, unix.E2BIG) {
		t.Errorf("a long value: %v", err)
	}
}

func TestWatch(t *testing.T) {
	var event message
	s := scripted(t, time.Minute, func(m message) []message {
		if m.op == opWatch {
			event = message{opWatchEvent, 0, m.payload}
		}
		// The replies have no ID, as from an old kernel.
		return []message{event, event, {m.op, 0, "OK\x00"}}
	})
	w := s.Watch("node")
	changed, err := w.Changed, w.Refused
	if err != nil || len(changed) != 1 {
		t.Fatalf("%v, with %d events", err, len(changed))
	}
	<-changed
	if err := w.Close(); err != nil || len(changed) != 0 {
		t.Errorf("after the watch: %v, with %d events", err, len(changed))
	}
}

func TestCallsEnd(t *testing.T) {
	silent := scripted(t, time.Millisecond, func(message) []message { return nil })
	if _, err := silent.Read("x"); !errors.Is(err, errNoAnswer) {
		t.Errorf("with no answer: %v", err)
	}
	asked := make(chan struct{})
	closing := scripted(t, time.Minute, func(message) []message { close(asked); return nil })
	go func() { <-asked; closing.Close() }()
	if _, err := closing.Read("x"); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("when closed meanwhile: %v", err)
	}
}
