// Package advice adds to an error the cure that fits its cause. It knows the
// errors by which Linux says that a resource has run out, and the limit behind each.
package advice

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"syscall"
)

// Explain appends the error's Cure to it, in parentheses, which is how every cure in xensock
// is written. An error that ends in a parenthesis already is left alone.
func Explain(err error) error {
	cure := Cure(err)
	if cure == "" || strings.HasSuffix(err.Error(), ")") {
		return err
	}
	return fmt.Errorf("%w (%s)", err, cure)
}

// For appends cure to err if err wraps one of the causes. Any other error goes through
// Explain.
func For(err error, cure string, causes ...error) error {
	for _, cause := range causes {
		if errors.Is(err, cause) {
			return fmt.Errorf("%w (%s)", err, cure)
		}
	}
	return Explain(err)
}

// Exhausted reports whether err means that a resource has run out.
func Exhausted(err error) bool { return Cure(err) != "" }

// OutOfDescriptors reports whether the process, or the machine, can open no more files.
func OutOfDescriptors(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}

// Cure says which resource has run out, and how to get more. It returns "" for
// any other error.
func Cure(err error) string {
	switch {
	case errors.Is(err, syscall.EMFILE):
		var limit syscall.Rlimit
		_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) // fails only for a bad argument
		return descriptorCure(limit)
	case errors.Is(err, syscall.ENFILE):
		return "this machine has reached its limit of open files: close some, or raise the sysctl fs.file-max"
	case errors.Is(err, syscall.ENOMEM), errors.Is(err, syscall.ENOBUFS):
		return "this process can get no more memory: free some, or raise its cgroup's limit or ulimit -v"
	case outOfPorts(err):
		return "no local port is free: close some connections, or widen the sysctl net.ipv4.ip_local_port_range" + portRange()
	}
	return ""
}

func descriptorCure(limit syscall.Rlimit) string {
	cause := fmt.Sprintf("this process is limited to %d file descriptors", limit.Cur)
	if limit.Cur < limit.Max {
		return fmt.Sprintf("%s: raise ulimit -n, which can go up to %d", cause, limit.Max)
	}
	return cause + ": raise ulimit -n, and first its hard limit, in limits.conf or with systemd's LimitNOFILE"
}

// outOfPorts tells apart the two meanings of EADDRNOTAVAIL from connect. The other
// is that this machine has no source address, as when IPv6 is turned off.
func outOfPorts(err error) bool {
	var op *net.OpError
	var call *os.SyscallError
	if !errors.Is(err, syscall.EADDRNOTAVAIL) || !errors.As(err, &op) || !errors.As(err, &call) {
		return false
	}
	to, isTCP := op.Addr.(*net.TCPAddr)
	if !isTCP || call.Syscall != "connect" {
		return false
	}
	// This chooses a source address but no TCP port, and sends nothing.
	probe, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(to.AddrPort()))
	if err != nil {
		return false
	}
	probe.Close()
	return true
}

// portRange returns a clause that gives the range of local ports, or "" if that cannot be
// read.
func portRange() string {
	text, _ := os.ReadFile("/proc/sys/net/ipv4/ip_local_port_range")
	bounds := strings.Fields(string(text))
	if len(bounds) != 2 {
		return ""
	}
	return fmt.Sprintf(", which is %s to %s", bounds[0], bounds[1])
}
