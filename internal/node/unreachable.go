package node

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"

	"github.com/xensock/xensock/internal/base/advice"
	"github.com/xensock/xensock/internal/link/handshake"
)

// ErrUnreachable is wrapped by the error of a link for which no address of the peer worked.
var ErrUnreachable = errors.New("cannot connect")

// These say what an address gave, where no error of a system call does.
var (
	errHangsUp = errors.New("it hangs up")
	// errNoAnswer means that not even the peer's kernel has answered.
	errNoAnswer = errors.New("no answer")
	// errSilent means that a kernel has taken the call, but no process.
	errSilent = errors.New("connected, but no answer")
)

// cure returns "" if the failure speaks for itself. A firewall between guests is
// no suspect if the peer is in this one.
func cure(err error, sameGuest bool) string {
	is := func(causes ...error) bool { return isAny(err, causes...) }
	const openPorts = "let the firewall pass the ports that port_min and port_range choose"
	switch {
	case advice.Exhausted(err):
		return advice.Cure(err)
	case is(syscall.EACCES, syscall.EPERM):
		return "a security policy or a firewall rule forbids this process to connect: allow it"
	case is(syscall.ENETUNREACH, syscall.EADDRNOTAVAIL, syscall.EAFNOSUPPORT):
		return "this guest is not on that network: add a route, or name a network that both are on in if_include"
	case sameGuest && is(syscall.ECONNREFUSED, handshake.ErrStranger, handshake.ErrWrongProcess):
		return "its process has ended, or is in another network namespace"
	case is(handshake.ErrStranger, handshake.ErrWrongProcess):
		return "if the peer is still running, that address leads to another machine: leave it out with if_exclude"
	case is(errRejected):
		return openPorts + ", or choose another network with if_include"
	case is(syscall.ECONNREFUSED):
		return "if the peer is still running, the call is rejected on the way: " + openPorts + ", or choose another network with if_include"
	case is(errNoAnswer, syscall.EHOSTUNREACH):
		return "if its guest is running, " + openPorts + ", or choose another network with if_include"
	}
	return ""
}

// unreachable names what each address gave, and then each cure once.
func unreachable(addrs []netip.AddrPort, errs []error, sameGuest bool) error {
	var causes, cures []string
	for i, err := range errs {
		err = withoutAddress(err)
		causes = append(causes, fmt.Sprintf("%v: %v", addrs[i], err))
		if cure := cure(err, sameGuest); cure != "" && !slices.Contains(cures, cure) {
			cures = append(cures, cure)
		}
	}
	text := strings.Join(causes, "; ")
	if len(cures) > 0 {
		text += " (" + strings.Join(cures, "; ") + ")"
	}
	return fmt.Errorf("%w: %s", ErrUnreachable, text)
}

// withoutAddress unwraps an OpError, which would repeat the address.
func withoutAddress(err error) error {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Err
	}
	return err
}
