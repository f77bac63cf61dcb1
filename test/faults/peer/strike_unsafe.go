//go:build faults

package main

import (
	"maps"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/test/faults"
)

// strike does not return from the ordered step before the fault has happened.
func (p *peer) strike(step faults.Step) {
	if !p.Victim || step != p.At && p.Fault != faults.Stutter {
		return
	}
	p.striking.Lock()
	defer p.striking.Unlock()
	p.report(faults.Report{Event: faults.Struck})
	switch p.Fault {
	case faults.Kill:
		raise(unix.SIGKILL)
	case faults.Stall:
		<-p.proceed
		raise(unix.SIGKILL)
	case faults.Stop, faults.Stutter:
		raise(unix.SIGSTOP)
	case faults.Reset, faults.FIN, faults.Silence, faults.LinkReset, faults.LinkFIN, faults.LinkSilence:
		<-p.proceed
	}
}

// raise aims at the calling thread, which might otherwise run on for a while.
func raise(signal unix.Signal) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	must(unix.Tgkill(unix.Getpid(), unix.Gettid(), signal))
}

// cut returns the number of sockets that it has cut. A link moves its socket to
// another descriptor when it adopts it, so one pass may miss that socket.
func (p *peer) cut(how faults.Fault) (n int) {
	cutListed := cutListed
	if _, ok := how.OfLink(); ok {
		cutListed = p.cutLinks
	}
	for {
		before := descriptors()
		n = max(n, cutListed(how))
		if maps.Equal(before, descriptors()) {
			return n
		}
	}
}

func cutListed(how faults.Fault) (n int) {
	for _, s := range tcpSockets() {
		var err error
		switch {
		case how == faults.Silence:
			err = silence(s.fd)
		case s.listens:
			continue
		case how == faults.FIN:
			err = unix.Shutdown(s.fd, unix.SHUT_WR)
		default:
			err = reset(s.fd)
		}
		if err == nil && !s.listens {
			n++
		}
	}
	return n
}

// silence has the kernel drop a socket's packets before TCP has seen them.
func silence(fd int) error {
	return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER,
		&unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K}})
}

// reset sends RST, and leaves the socket as if one had come, but with nothing left to read.
func reset(fd int) error {
	nowhere := unix.RawSockaddr{Family: unix.AF_UNSPEC}
	if _, _, errno := unix.Syscall(unix.SYS_CONNECT, uintptr(fd), uintptr(unsafe.Pointer(&nowhere)), unsafe.Sizeof(nowhere)); errno != 0 {
		return errno
	}
	return nil
}
