package vmtest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"

	"github.com/xensock/xensock/internal/guest/agentproto"
)

// Cmd is a command to run in a guest, as root and with no terminal.
type Cmd struct {
	// Args is the program and its arguments. No shell is involved.
	Args []string
	// Env is added to the guest's environment, as NAME=value.
	Env []string
	// Dir is the working directory. The default is Config.Dir.
	Dir string
	// A nil Stdin is empty. Run does not wait for a Read that is in progress
	// when the command ends.
	Stdin io.Reader
	// Stdout and Stderr receive output as it comes. They may be nil, or the
	// same writer.
	Stdout, Stderr io.Writer
}

// Run runs a command and waits for it, but not for any processes that it leaves
// in the background. Any number of commands may run at once.
//
// The error is an *ExitError if the command fails, and wraps ErrGuestDown if
// the guest does. When ctx ends, the command's process group gets SIGTERM, and
// SIGKILL after three seconds; Run returns ctx's error within about four, even
// if the guest is paused.
func (g *Guest) Run(ctx context.Context, cmd Cmd) error {
	if len(cmd.Args) == 0 {
		return fmt.Errorf("%s: no command to run: Cmd.Args is empty", g.Name)
	}
	m, session, err := g.up()
	if err != nil {
		return err
	}
	status, err := agentproto.Run(ctx,
		func() (io.ReadWriteCloser, error) { return session.Open() },
		agentproto.Request{Args: cmd.Args, Env: cmd.Env, Dir: cmd.Dir},
		agentproto.Stdio{In: cmd.Stdin, Out: cmd.Stdout, Err: cmd.Stderr})
	switch {
	case errors.Is(err, agentproto.ErrLost):
		// The machine is on its way out. Once it is gone, the console is complete
		// and Restart is possible.
		m.kill()
		return fmt.Errorf("%s: %s: %w", g.Name, cmd.Args[0], ErrGuestDown)
	case err != nil:
		return fmt.Errorf("%s: %s: %w", g.Name, cmd.Args[0], err)
	case status != 0:
		return &ExitError{Guest: g.Name, Program: cmd.Args[0], Status: status}
	}
	return nil
}

// Output is Run for the common case. It returns standard output and standard
// error together, also when the command fails.
func (g *Guest) Output(ctx context.Context, args ...string) (string, error) {
	var out strings.Builder
	err := g.Run(ctx, Cmd{Args: args, Stdout: &out, Stderr: &out})
	return out.String(), err
}

// tunnel reaches a Unix socket or a terminal in the guest.
func (g *Guest) tunnel(path string) (net.Conn, error) {
	_, session, err := g.up()
	if err != nil {
		return nil, err
	}
	line, err := session.Open()
	if err != nil {
		return nil, err
	}
	if err := agentproto.Tunnel(line, path); err != nil {
		line.Close()
		return nil, err
	}
	return line, nil
}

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
