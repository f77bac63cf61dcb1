//go:build mpi && guests

package e2e

import (
	"context"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/vmtest"
)

// A daemon is a job in one guest that has an input, and no time limit. Its methods
// take a test, since it may outlast several.
type daemon struct {
	*job
	guest *vmtest.Guest
	pid   string
	input io.WriteCloser
	seen  int // the bytes of output that says has passed
}

func startDaemon(t *testing.T, g *vmtest.Guest, command string) *daemon {
	t.Helper()
	input, toInput := io.Pipe()
	d := &daemon{guest: g, input: toInput}
	d.job = startJob(t, func(ctx context.Context, output io.Writer) error {
		defer input.Close()
		return g.Run(ctx, vmtest.Cmd{Args: []string{"sh", "-c", "echo $$; exec " + command}, Stdin: input, Stdout: output, Stderr: output})
	})
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("%s: %s\n%s", g.Name, command, d.output())
		}
	})
	d.pid = d.says(t, "")
	return d
}

// says waits for the next line that has the text, and returns it.
func (d *daemon) says(t *testing.T, text string) string {
	t.Helper()
	return d.saysWithin(t, 3*time.Minute, text)
}

func (d *daemon) saysWithin(t *testing.T, limit time.Duration, text string) string {
	t.Helper()
	for deadline := time.Now().Add(limit); ; {
		ended := false
		select {
		case <-d.done:
			ended = true
		case <-time.After(10 * time.Millisecond):
		}
		for line := range strings.Lines(d.output()[d.seen:]) {
			if !strings.HasSuffix(line, "\n") {
				break
			} else if d.seen += len(line); strings.Contains(line, text) {
				return strings.TrimSpace(line)
			}
		}
		if ended || time.Now().After(deadline) {
			t.Fatalf("no line has %q:\n%s", text, d.output())
		}
	}
}

// asked gives a line of input, and returns the next of output.
func (d *daemon) asked(t *testing.T, line string) string {
	t.Helper()
	Check(t, Second(fmt.Fprintln(d.input, line)))
	return d.says(t, "")
}

func (d *daemon) signal(t *testing.T, name string) { shell(t, d.guest, "kill -"+name+" "+d.pid) }

func (d *daemon) end(t *testing.T, signal string) error {
	d.signal(t, signal)
	<-d.done
	return d.err
}
