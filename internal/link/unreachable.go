package link

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"

	"github.com/xensock/xensock/internal/base/advice"
)

// What an address gave, where no system call's error says it.
var (
	errHangsUp = errors.New("it hangs up")
	// errNoAnswer means that not even the peer's kernel has answered.
	errNoAnswer = errors.New("no answer")
	// errSilent means that a kernel has taken the call, but no process.
	errSilent = errors.New("connected, but no answer")
)

// A dialFailure is why one of a peer's addresses was given up.
type dialFailure struct {
	addr netip.AddrPort
	err  error
}

func (f dialFailure) String() string {
	err := f.err
	// This would repeat the address.
	if op := new(net.OpError); errors.As(err, &op) {
		err = op.Err
	}
	return fmt.Sprintf("%v: %v", f.addr, err)
}

// cure returns "" if the failure speaks for itself. A firewall between guests is
// no suspect if the peer is in this one.
func (f dialFailure) cure(sameGuest bool) string {
	is := func(causes ...error) bool {
		return slices.ContainsFunc(causes, func(cause error) bool { return errors.Is(f.err, cause) })
	}
	const openPorts = "let the firewall pass the ports that port_min and port_range choose"
	switch {
	case advice.Exhausted(f.err):
		return advice.Cure(f.err)
	case is(errSilent):
		return "its process is stopped, or cannot accept a connection: continue it, or raise peer_timeout"
	case is(syscall.EACCES, syscall.EPERM):
		return "a security policy or a firewall rule forbids this process to connect: allow it"
	case is(syscall.ENETUNREACH, syscall.EADDRNOTAVAIL, syscall.EAFNOSUPPORT):
		return "this guest is not on that network: add a route, or name a network that both are on in if_include"
	case sameGuest && is(syscall.ECONNREFUSED, ErrStranger, errWrongProcess):
		return "its process has ended, or is in another network namespace"
	case is(ErrStranger, errWrongProcess):
		return "if the peer is still running, that address leads to another machine: leave it out with if_exclude"
	case is(syscall.ECONNREFUSED):
		return "if the peer is still running, the call is rejected on the way: " + openPorts + ", or choose another network with if_include"
	case is(errNoAnswer, syscall.EHOSTUNREACH):
		return "if its guest is running, " + openPorts + ", or choose another network with if_include"
	}
	return ""
}

// unreachable names what each address gave, and then each cure once.
func unreachable(failures []dialFailure, sameGuest bool) error {
	var causes, cures []string
	for _, f := range failures {
		causes = append(causes, f.String())
		if cure := f.cure(sameGuest); cure != "" && !slices.Contains(cures, cure) {
			cures = append(cures, cure)
		}
	}
	text := strings.Join(causes, "; ")
	if len(cures) > 0 {
		text += " (" + strings.Join(cures, "; ") + ")"
	}
	return fmt.Errorf("%w: %s", ErrUnreachable, text)
}
