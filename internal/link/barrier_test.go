package link_test

import (
	"runtime"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"github.com/xensock/xensock/internal/link/fastpath"
	"github.com/xensock/xensock/internal/node"
	. "github.com/xensock/xensock/internal/testkit/linktest"

	"golang.org/x/sys/unix"

	. "github.com/xensock/xensock/internal/testkit"
)

const membarrierPrivateExpedited = 1 << 3

// These are the kernel's seccomp_notif and seccomp_notif_resp.
type (
	heldCall struct {
		id      uint64
		_       [2]uint32
		_, _    uint32
		_       uint64
		command uint64
		_       [5]uint64
	}
	heldCallAnswer struct {
		id, _    uint64
		_, flags uint32
	}
)

// holdBarriers runs work on a thread whose membarrier calls the kernel holds back,
// until they are answered on the descriptor.
func holdBarriers(t *testing.T, work func()) (listener int, done <-chan struct{}) {
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_MEMBARRIER, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_USER_NOTIF},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	filtered, finished := make(chan error), make(chan struct{})
	go func() {
		defer close(finished)
		runtime.LockOSThread() // for good, so that the filter ends with the goroutine
		err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
		fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER,
			uintptr(unsafe.Pointer(&unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]})))
		listener = int(fd)
		if errno != 0 {
			err = errno
		}
		filtered <- err
		if err == nil {
			work()
		}
	}()
	Check(t, <-filtered)
	t.Cleanup(func() { unix.Close(listener) })
	return listener, finished
}

func ioctl[T any](fd int, request uintptr, arg *T) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(unsafe.Pointer(arg))); errno != 0 {
		return errno
	}
	return nil
}

// The test plays a user whose mark is still in its core's store buffer, and shows
// only once the barrier has run.
func TestABarrierComesBetweenRevokingAndLooking(t *testing.T) {
	for name, choose := range map[string]func(*node.Peer) (*fastpath.Gate, func()){
		"writing": func(l *node.Peer) (*fastpath.Gate, func()) { return &l.FastPath().Out, l.StopSending },
		"reading": func(l *node.Peer) (*fastpath.Gate, func()) { return &l.FastPath().In, l.StopReceiving },
	} {
		t.Run(name, func(t *testing.T) {
			a, b := Pair(t, Local)
			Check(t, Talk(Bounded(t), a, b, 1))
			g, revoke := choose(a)
			if !g.IsOpen() {
				t.Fatal("the gate is not open to begin with")
			}
			listener, revoked := holdBarriers(t, revoke)
			defer g.Leave()
			stillWaits := func(pause time.Duration, otherwise string) {
				select {
				case <-revoked:
					t.Fatal(otherwise)
				case <-time.After(pause):
				}
			}
			// A signal makes the thread withdraw its call, and make it anew.
			Eventually(t, "the barrier has run", func() bool {
				stillWaits(time.Millisecond, "the ring was taken with no barrier")
				var call heldCall
				ready := []unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}
				_, _ = unix.Poll(ready, 0)
				if ready[0].Revents != unix.POLLIN || ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_RECV, &call) != nil {
					return false
				}
				if call.command != membarrierPrivateExpedited || g.IsOpen() {
					t.Fatalf("membarrier(%d), with the gate open: %v", call.command, g.IsOpen())
				}
				(*[2]atomic.Uint32)(unsafe.Pointer(g))[1].Store(1) // its mark
				return ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_SEND, &heldCallAnswer{id: call.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}) == nil
			})
			stillWaits(50*time.Millisecond, "the ring was taken from a user whose mark the barrier had shown")
			g.Leave()
			<-revoked
		})
	}
}
