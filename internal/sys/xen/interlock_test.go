package xen

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// A suspendNode stands in for xenstore, to inject refusals and rivals. The interlock meets
// the real toolstack in the tests of the back end.
type suspendNode struct {
	t     *testing.T
	locks string // the file that stands in for the device

	mu          sync.Mutex // guards the fields below
	value       string
	refusal     string // the answer to writes, if any
	beforeWrite func() // runs once, before the next write takes effect
}

func newSuspendNode(t *testing.T) *suspendNode {
	n := &suspendNode{t: t, locks: filepath.Join(t.TempDir(), "xenbus")}
	n.check(os.WriteFile(n.locks, nil, 0o600))
	return n
}

// process returns the interlock of another process.
func (n *suspendNode) process() *Interlock {
	i := NewInterlock(scripted(n.t, time.Minute, n.answer))
	i.open = func() (int, error) { return unix.Open(n.locks, unix.O_RDWR|unix.O_CLOEXEC, 0) }
	return i
}

func (n *suspendNode) answer(request message) []message {
	n.mu.Lock()
	defer n.mu.Unlock()
	if request.op == opRead {
		return []message{{opRead, request.id, n.value}}
	}
	if n.refusal != "" {
		return []message{{opError, request.id, n.refusal}}
	}
	if rival := n.beforeWrite; rival != nil {
		n.beforeWrite = nil
		n.mu.Unlock()
		rival()
		n.mu.Lock()
	}
	n.value = strings.TrimPrefix(request.payload, terminated(SuspendPortKey))
	return []message{{opWrite, request.id, "OK"}}
}

func (n *suspendNode) check(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Error(err)
	}
}

// gives checks that a step succeeded, and what it left in the node.
func (n *suspendNode) gives(err error, want string) {
	n.t.Helper()
	n.check(err)
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.value != want {
		n.t.Errorf("the node is %q, want %q", n.value, want)
	}
}

func TestInterlockSurvivesRivals(t *testing.T) {
	n := newSuspendNode(t)
	a, b := n.process(), n.process()
	n.gives(a.Hold(), reservedPort)

	// b finds the node set, just before a clears it.
	n.beforeWrite = func() { n.check(b.Hold()) }
	n.gives(a.Release(), reservedPort)

	// a comes likewise, and has left again before b sets the node on its behalf.
	n.beforeWrite = func() {
		n.check(a.Hold())
		n.beforeWrite = func() { n.check(a.Release()) }
	}
	n.gives(b.Release(), "")
}

func TestInterlockIsRenewedOnlyWhileHeld(t *testing.T) {
	n := newSuspendNode(t)
	i := n.process()
	n.gives(i.Hold(), reservedPort)
	n.value = ""
	n.gives(i.Renew(), reservedPort)
	n.gives(i.Release(), "")
	n.gives(i.Renew(), "")
}

func TestInterlockLeavesTheKernelsPort(t *testing.T) {
	n := newSuspendNode(t)
	n.value = "17"
	i := n.process()
	n.gives(i.Hold(), "17")
	n.gives(i.Release(), "17")
}

func TestFailedInterlockIsNotHeld(t *testing.T) {
	n := newSuspendNode(t)
	a, b := n.process(), n.process()
	n.refusal = "ENOSPC"
	err := a.Hold()
	if err == nil || !strings.Contains(err.Error(), "cannot guard against a save") {
		t.Errorf("got %v", err)
	}
	n.refusal = ""
	n.gives(b.Hold(), reservedPort)
	n.gives(b.Release(), "")
}

func TestInterlockStates(t *testing.T) {
	n := newSuspendNode(t)
	observer := n.process()
	shows := func(want InterlockState) {
		t.Helper()
		got, err := observer.state()
		if err != nil || got != want {
			t.Errorf("got state %d and %v, want %d", got, err, want)
		}
	}
	shows(InterlockClear)

	killed := n.process()
	n.check(killed.Hold())
	shows(InterlockHeld)
	n.check(unix.Close(killed.fd))
	shows(InterlockLeftBehind)
	n.gives(nil, reservedPort)
	n.check(n.process().Release())
	shows(InterlockClear)

	n.refusal = "EACCES"
	refused := n.process()
	n.check(refused.Hold())
	shows(InterlockMissing)
	n.check(refused.Release())
}
