package vmnet

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/xensock/xensock/internal/sys/xen"
)

func TestNotesAreChecked(t *testing.T) {
	segment := func(received, offset, closed byte, data string) string {
		return base64.StdEncoding.EncodeToString(append([]byte{0, 0, 0, received, 0, 0, 0, offset, closed}, data...))
	}
	// This end has received 5 bytes, and has bytes 10 to 12 of its own outstanding.
	carrier := func() *storeStream {
		return &storeStream{head: segmentHeader{Received: 5, Offset: 10}, out: []byte("xyz")}
	}
	w := carrier()
	if err := w.take(segment(12, 3, 1, "deNEW")); !errors.Is(err, io.EOF) || string(w.in) != "NEW" || string(w.out) != "z" {
		t.Errorf("got %v, with %q in and %q out", err, w.in, w.out)
	}
	for _, value := range []string{"", "not base64", "AAAA", segment(9, 5, 0, ""), segment(14, 5, 0, ""), segment(10, 6, 0, "gap"), segment(10, 0, 0, "old")} {
		wantError(t, carrier().take(value), nil, "corrupt")
	}
}

func xenSite(t *testing.T) (site, xenTransport) {
	s := newSite(t)
	m, err := transportOf(s.Backend)
	check(t, err)
	medium, ok := m.(xenTransport)
	if !ok {
		t.Skip("this needs Xen")
	}
	return s, medium
}

// nodes lists what this guest's listeners and calls have in xenstore.
func (m xenTransport) nodes() string {
	var all []string
	for _, dir := range []string{portsDir, callsDir, answersDir} {
		names, _ := m.store.List(dir) // the first user makes it
		all = append(all, names...)
	}
	return strings.Join(all, " ")
}

func TestNothingPilesUpInXenstore(t *testing.T) {
	s, m := xenSite(t)
	listener := s.start("echo 0")
	caller := s.start("dial %d %d", s.domain(), listener.ready(t))
	caller.ready(t)
	listener.kill()
	caller.kill()
	if left := m.nodes(); len(strings.Fields(left)) != 3 {
		t.Errorf("the killed processes left %q, want a port, a call and an answer", left)
	}
	l := s.listen()
	s.channels(l)
	check(t, l.Close())
	eventually(t, "nodes", "", m.nodes)
}

func TestFalseRequestsAreIgnored(t *testing.T) {
	s, m := xenSite(t)
	l := s.listen()
	requests := portPath(l.Port()) + requestsNode
	id := strings.Repeat("A", callIDSize)
	check(t, m.store.Write(callsDir+"/"+id, dialling(m.self, l.Port()+1)))
	defer m.sweep()
	for _, name := range []string{"junk", "1-", requestName(m.self+1, id), requestName(m.self, id), requestName(xen.MaxDomain+1, id)} {
		check(t, m.store.Write(requests+"/"+name, ""))
	}
	eventually(t, "requests", 0, func() int {
		names, err := m.store.List(requests)
		check(t, err)
		return len(names)
	})
	if len(l.queue) > 0 {
		t.Error("a false request became a call")
	}
	check(t, m.store.Remove(requests))
	s.channels(l)
}

func TestBusyListenerIsNotTakenForDead(t *testing.T) {
	s, _ := xenSite(t)
	l := s.listen()
	for range cap(l.queue) {
		s.dial(l.Port())
	}
	ctx, cancel := context.WithTimeout(t.Context(), (missedHeartbeats+3)*requestInterval+time.Second)
	defer cancel()
	_, err := Dial(ctx, s.Backend, s.domain(), l.Port())
	wantError(t, err, context.DeadlineExceeded, "busy")
}

func TestRequestsAreBounded(t *testing.T) {
	s, m := xenSite(t)
	l := s.listen()
	var held []*Call
	for range Backlog {
		held = append(held, s.dial(l.Port()))
	}
	requests := func() int {
		names, err := m.store.List(portPath(l.Port()) + requestsNode)
		check(t, err)
		return len(names)
	}
	eventually(t, "requests", 0, requests)
	// These are as killed diallers leave them, at a listener that is too busy to look.
	for i := range maxRequests {
		check(t, m.store.Write(fmt.Sprintf("%s%s/%d-%012d", portPath(l.Port()), requestsNode, m.self, i), ""))
	}

	dialled := make(chan error, 1)
	go func() {
		call, err := Dial(t.Context(), s.Backend, s.domain(), l.Port())
		if err == nil {
			call.Close()
		}
		dialled <- err
	}()
	select {
	case err := <-dialled:
		t.Fatalf("a dialler that found no room did not wait: %v", err)
	case <-time.After((missedHeartbeats + 3) * requestInterval):
	}
	if n := requests(); n != maxRequests {
		t.Errorf("the listener has %d requests, and the most is %d", n, maxRequests)
	}

	held[0].Close()
	s.keep(l.Accept()).Close()
	select {
	case err := <-dialled:
		check(t, err)
	case <-time.After(patience):
		t.Error("the dialler was not answered once there was room")
	}
}

func TestCallsWithoutWatches(t *testing.T) {
	s, m := xenSite(t)
	for {
		if w := m.store.Watch("data/unused"); w.Refused != nil {
			break
		}
	}
	s.channels(s.listen())
}
