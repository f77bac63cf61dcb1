//go:build mpi && guests && long

package e2e

import (
	"context"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/xensock/xensock/vmtest"
)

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

// installRelays gives each guest xsctl, and relaypeer as "peer".
func (c cluster) installRelays(t *testing.T) {
	c.install(t, goProgram(t, "peer", "test/e2e/relaypeer", "build"), filepath.Join(build, "bin/xsctl"))
}
