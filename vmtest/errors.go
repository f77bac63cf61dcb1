package vmtest

import (
	"errors"
	"fmt"
	"strings"
)

// ErrGuestDown means that a guest was killed or has crashed, or that its
// cluster is closed.
var ErrGuestDown = errors.New("guest is down")

var errNoAnswer = errors.New("no answer")

// ExitError is the error for a command that ran and failed.
type ExitError struct {
	Guest   string
	Program string
	// Status is what a shell would report: 128 plus the number of a fatal
	// signal, 127 for a missing program, or 126 for one that cannot be run.
	Status int
}

func (e *ExitError) Error() string {
	return fmt.Sprintf("%s: %s: exit status %d", e.Guest, e.Program, e.Status)
}

// BootError is the error for a guest that did not come up.
type BootError struct {
	Guest   string
	Err     error
	Console string // as from Guest.Console
	// HostConsole is the console of the simulated host, under Xen or NestedKVM.
	HostConsole string
}

func (e *BootError) Error() string {
	text := fmt.Sprintf("%s did not boot: %v; its console is empty", e.Guest, e.Err)
	if console := strings.TrimSpace(e.Console); console != "" {
		text = fmt.Sprintf("%s did not boot: %v; its console follows\n%s", e.Guest, e.Err, console)
	}
	if console := strings.TrimSpace(e.HostConsole); console != "" {
		text += "\nThe console of its host follows\n" + console
	}
	return text
}

func (e *BootError) Unwrap() error { return e.Err }
