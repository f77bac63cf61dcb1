// Package tool finds and runs the host's programs.
package tool

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"syscall"

	"github.com/xensock/xensock/internal/base/child"
)

// ErrMissing means that a tool was not found.
var ErrMissing = errors.New("not installed")

// A Tool is a program, and the Debian package to install when it is missing.
type Tool struct{ Name, Package string }

// Path looks on PATH, and then where an ordinary user's PATH does not reach.
func (t Tool) Path() (string, error) {
	for _, prefix := range []string{"", "/usr/sbin/", "/sbin/"} {
		if path, err := exec.LookPath(prefix + t.Name); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is %w (run scripts/install-deps, or install the %s package)", t.Name, ErrMissing, t.Package)
}

// Output runs the tool in dir and returns what it prints. The tool and its
// children are killed when ctx ends.
func (t Tool) Output(ctx context.Context, dir string, stdin io.Reader, args ...string) ([]byte, error) {
	path, err := t.Path()
	if err != nil {
		return nil, err
	}
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = dir, stdin, &stdout, &stderr
	cmd.Env = append(cmd.Environ(), "LC_ALL=C")
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	exited, err := child.Start(cmd)
	if err == nil {
		err = <-exited
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w: %s", t.Name, strings.Join(args, " "), err, bytes.TrimSpace(stderr.Bytes()))
	}
	return stdout.Bytes(), nil
}
