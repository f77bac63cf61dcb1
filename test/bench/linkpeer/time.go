package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/xensock/xensock/internal/link"
)

// These are the same in vchan.c.
const (
	samples    = 30
	trips      = 100
	block      = 64 << 10
	blockCount = 64
)

// A timer sends and receives on a link, and keeps the first error.
type timer struct {
	link    *link.Link
	polling bool
	buffer  []byte
	err     error
}

func (t *timer) send(size int) {
	m := link.Outgoing{Body: t.buffer[:size]}
	if t.err == nil && !t.polling {
		t.err = t.link.Send(context.Background(), &m)
	} else if t.err == nil {
		for t.err = t.link.TrySend(&m); errors.Is(t.err, link.ErrNotReady); t.err = t.link.TrySend(&m) {
		}
	}
}

// recv copies the message out, as libvchan does.
func (t *timer) recv() {
	var m link.Incoming
	if t.err == nil && !t.polling {
		m, t.err = t.link.Recv(context.Background())
	} else if t.err == nil {
		for m, t.err = t.link.TryRecv(); errors.Is(t.err, link.ErrNotReady); m, t.err = t.link.TryRecv() {
		}
	}
	copy(t.buffer, m.Payload)
	t.link.Release()
}

// exchange has the leader send count messages, and the other answer with 8 bytes.
func (t *timer) exchange(leader bool, count, size int) {
	for range count {
		if leader {
			t.send(size)
		} else {
			t.recv()
		}
	}
	if leader {
		t.recv()
	} else {
		t.send(8)
	}
}

func (e end) time(ring int) error {
	e.config.RingSize = ring
	return e.withLinks(1, func(l *link.Link) error {
		t, leader := timer{link: l, buffer: make([]byte, block)}, !e.first
		for range 10 {
			t.exchange(leader, blockCount, block)
		}
		if got := l.Status().RingSize; t.err == nil && leader && got != ring {
			return fmt.Errorf("the ring has grown only to %d bytes", got)
		}
		var out strings.Builder
		for _, mode := range []string{"polling", "sleeping"} {
			t.polling = mode == "polling"
			for range samples {
				start := time.Now()
				for range trips {
					t.exchange(leader, 1, 8)
				}
				middle := time.Now()
				t.exchange(leader, blockCount, block)
				fmt.Fprintf(&out, "sample latency-%s 0 %d 0\nsample stream-%[1]s 0 %[3]d 0\n", mode, middle.Sub(start)/(2*trips), time.Since(middle)/blockCount)
			}
		}
		if t.err == nil && leader {
			fmt.Print(out.String())
		}
		return t.err
	})
}
