package link

import (
	"encoding/binary"
	"fmt"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/base/advice"
)

// An alarm wakes the C thread that receives for a process while its caller computes.
type alarm struct {
	mu    sync.Mutex
	fd    int
	isSet bool // fd is open
}

// Alarm returns an eventfd that lasts until the node is closed. It is written to when
// a link may have something to receive, once for each time that Signals.Armed is set.
func (n *Node) Alarm() (int, error) {
	a := &n.alarm
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.isSet {
		fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
		if err != nil {
			return 0, advice.Explain(fmt.Errorf("eventfd: %w", err))
		}
		a.fd, a.isSet = fd, true
	}
	return a.fd, nil
}

// raiseAlarm does nothing for the nil node of a Stream.
func (n *Node) raiseAlarm() {
	if n == nil || !n.signals.Armed.CompareAndSwap(1, 0) {
		return
	}
	a := &n.alarm
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.isSet {
		// This fails only if the counter is full, and the alarm is then raised already.
		_, _ = unix.Write(a.fd, binary.NativeEndian.AppendUint64(nil, 1))
	}
}

func (a *alarm) close() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.isSet {
		unix.Close(a.fd)
		a.isSet = false
	}
}

// Urge raises the peer's alarm, and sets Urged in its end of the link. It does
// nothing if the channel is blocked, so the caller repeats it while it waits.
func (l *Link) Urge() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.wire.output) == 0 {
		l.sendFrame(frameWake, 0, 0, nil, nil)
	}
}
