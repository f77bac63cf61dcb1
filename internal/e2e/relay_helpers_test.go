//go:build mpi && guests

package e2e

import (
	"context"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/vmtest"
)

// A daemon is a command in a guest that lasts until it is signalled, or its test ends.
type daemon struct {
	guest *vmtest.Guest
	pid   string
	input io.Writer
	done  chan struct{}
	err   error // once done

	mu   sync.Mutex
	text string
	seen int
}

func startDaemon(t *testing.T, g *vmtest.Guest, command string) *daemon {
	t.Helper()
	input, toInput := io.Pipe()
	d := &daemon{guest: g, input: toInput, done: make(chan struct{})}
	go func() {
		defer close(d.done)
		defer input.Close()
		d.err = g.Run(t.Context(), vmtest.Cmd{Args: []string{"sh", "-c", "echo $$; exec " + command}, Stdin: input, Stdout: d, Stderr: d})
	}()
	t.Cleanup(func() {
		if <-d.done; t.Failed() {
			t.Logf("%s: %s\n%s", g.Name, command, d.output())
		}
	})
	d.pid = d.says(t, "")
	return d
}

func (d *daemon) Write(p []byte) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.text += string(p)
	return len(p), nil
}

func (d *daemon) output() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.text
}

// says waits for the next line that has the text, and returns it.
func (d *daemon) says(t *testing.T, text string) string {
	t.Helper()
	for deadline := time.Now().Add(3 * time.Minute); ; {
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

// bootForRelays gives each guest a copy of xsctl and of relaypeer, as "peer", since
// a program that is read from the host each time is slow to start.
func bootForRelays(t *testing.T, cfg vmtest.Config) cluster {
	c := boot(t, cfg)
	goBuild(t, filepath.Join(c.dir, "peer"), "internal/e2e/relaypeer", "build", "-ldflags=-s")
	c.inEach(t, "cp peer "+filepath.Join(root, "build/bin/xsctl")+" /run/xsvm/bin")
	return c
}

func (c cluster) inEach(t *testing.T, script string) {
	var steps []func() error
	for _, g := range c.Guests {
		steps = append(steps, func() error {
			if out, err := g.Output(t.Context(), "sh", "-ec", script); err != nil {
				return fmt.Errorf("%w\n%s", err, out)
			}
			return nil
		})
	}
	Check(t, Together(steps...))
}

// gives runs a script, whose output must be the given lines.
func gives(t *testing.T, g *vmtest.Guest, script string, lines ...string) {
	t.Helper()
	if got, want := strings.TrimSpace(shell(t, g, script)), strings.Join(lines, "\n"); got != want {
		t.Errorf("%s gave\n%s\nand not\n%s", script, got, want)
	}
}

// refuses runs a command that must fail at once, and say why.
func refuses(t *testing.T, g *vmtest.Guest, command, why string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if out, err := g.Output(ctx, "sh", "-c", command); err == nil || ctx.Err() != nil || !strings.Contains(out, why) {
		t.Errorf("%s: %v, and not %q:\n%s", command, err, why, out)
	}
}

// share runs a script in vm1 that moves a payload, and returns the part of that
// which the guests' interfaces have counted, and the script's output.
func (c cluster) share(t *testing.T, payload int, script string) (float64, string) {
	t.Helper()
	before := networkBytes(t, c.Guests[:2]...)
	out := shell(t, c.Guests[0], script)
	onNetwork := networkBytes(t, c.Guests[:2]...) - before
	t.Logf("%d bytes of payload, %d on the network: %s", payload, onNetwork, script)
	return float64(onNetwork) / float64(payload), out
}

// relays is share for a payload that must stay off the network.
func (c cluster) relays(t *testing.T, payload int, script string) string {
	t.Helper()
	share, out := c.share(t, payload, script)
	if share > 0.05 {
		t.Errorf("%.0f%% of the payload went over the network", 100*share)
	}
	return out
}
