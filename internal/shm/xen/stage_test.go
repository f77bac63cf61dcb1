//go:build guests && long

package xen

import (
	"bytes"
	"context"
	"net/rpc"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/xensock/xensock/internal/shm"
	. "github.com/xensock/xensock/internal/testkit"
	. "github.com/xensock/xensock/internal/testkit/shmtest"
	"github.com/xensock/xensock/vmtest"
)

const (
	xenPartVariable = "SHM_TEST_XEN_PART"
	xenBinary       = "/run/xen.test" // in memory, since each page of a shared file goes through dom0
	xenStepLimit    = 2 * time.Minute
)

// bootXen boots three guests, with this package's tests and vmnet's in their directory.
func bootXen(t *testing.T) *vmtest.Cluster {
	dir := t.TempDir()
	build := exec.Command("go", "test", "-c", "-trimpath", "-tags", "guests,long", "-ldflags", "-s -w", "-o", dir+"/", ".", "../../vmnet")
	build.Env = append(os.Environ(), "CGO_ENABLED=0", "GOFLAGS=")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	cluster, err := vmtest.Boot(t.Context(), vmtest.Config{
		Hypervisor: vmtest.Xen, Guests: 3, Memory: 384 << 20, Dir: dir, BinDir: "../../../build/bin",
		XenArgs:     []string{"conring_size=4M"}, // for a dump of the grant tables
		BootTimeout: 6 * time.Minute,
	})
	Check(t, err)
	t.Cleanup(cluster.Close)
	var copies []func() error
	for i, g := range cluster.Guests {
		// Only the first two meet through vmnet.
		files := []string{"xen.test vmnet.test", "xen.test vmnet.test", "xen.test"}[i]
		copies = append(copies, func() error { return Second(g.Output(t.Context(), "sh", "-ec", "cp "+files+" /run")) })
	}
	Check(t, Together(copies...))
	return cluster
}

// shell runs a script that must succeed.
func shell(t *testing.T, g *vmtest.Guest, script string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), xenStepLimit)
	defer cancel()
	out, err := g.Output(ctx, "sh", "-ec", script)
	if err != nil {
		t.Fatalf("%s\n%v\n%s\nconsole:\n%s", script, err, out, g.Console())
	}
	return strings.TrimSpace(out)
}

// An actor is the host's handle on a XenActor.
type actor struct {
	t      *testing.T
	domain shm.DomainID
	client *rpc.Client
	ended  chan struct{}
}

// startActor returns an actor that has opened nothing yet. It ends with the test.
func startActor(t *testing.T, g *vmtest.Guest) *actor {
	stdin, cues, err := os.Pipe()
	Check(t, err)
	answers, stdout, err := os.Pipe()
	Check(t, err)
	a := &actor{t, shm.DomainID(g.Domain), rpc.NewClient(pipes{answers, cues}), make(chan struct{})}
	var stderr bytes.Buffer
	go func() {
		defer close(a.ended)
		defer stdout.Close()
		// Actors are killed in several ways, and a call to one that has ended fails.
		_ = g.Run(t.Context(), vmtest.Cmd{
			Args: []string{xenBinary, "-test.run=^TestXenGuests$"}, Env: []string{xenPartVariable + "=actor"},
			Stdin: stdin, Stdout: stdout, Stderr: &stderr,
		})
	}()
	t.Cleanup(func() {
		<-a.ended
		for _, f := range []*os.File{stdin, cues, answers} {
			f.Close()
		}
		if stderr.Len() > 0 {
			t.Errorf("an actor in %s said:\n%s", g.Name, &stderr)
		}
	})
	return a
}

func openActor(t *testing.T, g *vmtest.Guest) *actor {
	a := startActor(t, g)
	a.do("Open", XenCue{})
	return a
}

// begin starts a call, and returns the function that waits for it.
func (a *actor) begin(method string, cue XenCue) func() (XenAnswer, error) {
	var answer XenAnswer
	call := a.client.Go("XenActor."+method, cue, &answer, nil)
	return func() (XenAnswer, error) {
		a.t.Helper()
		select {
		case <-call.Done:
		case <-time.After(xenStepLimit):
			a.t.Fatalf("%s hangs in domain %d", method, a.domain)
		}
		return answer, call.Error
	}
}

func (a *actor) do(method string, cue XenCue) XenAnswer {
	a.t.Helper()
	answer, err := a.begin(method, cue)()
	if err != nil {
		a.t.Fatalf("%s in domain %d: %v", method, a.domain, err)
	}
	return answer
}

// fails returns the error's text.
func (a *actor) fails(method string, cue XenCue, phrases ...string) string {
	a.t.Helper()
	_, err := a.begin(method, cue)()
	WantError(a.t, err, nil, phrases...)
	a.t.Log(err)
	return err.Error()
}

// kill sends SIGKILL, and waits for the process to be gone.
func (a *actor) kill() {
	a.begin("Die", XenCue{})
	<-a.ended
}

func (a *actor) wantFree(pages, total int64) {
	a.t.Helper()
	if got, want := a.do("Space", XenCue{}).Space, (shm.Space{Free: pages * shm.PageSize, Total: total * shm.PageSize}); got != want {
		a.t.Errorf("domain %d has %d of %d pages free, want %d of %d", a.domain, got.Free/shm.PageSize, got.Total/shm.PageSize, pages, total)
	}
}

// wantGone checks that the peer is reported within limit, or with no phrase, that it is not.
func (a *actor) wantGone(limit time.Duration, phrase string) {
	a.t.Helper()
	if got := a.do("Gone", XenCue{Time: limit}).Text; !strings.Contains(got, phrase) || phrase == "" && got != "" {
		a.t.Errorf("within %v, domain %d heard %q, want %q", limit, a.domain, got, phrase)
	}
}

const linkPages = 5

// mapEachOther stops just short of Join.
func mapEachOther(a, b *actor) {
	a.t.Helper()
	for _, ends := range [][2]*actor{{a, b}, {b, a}} {
		from, to := ends[0], ends[1]
		ticket := from.do("Offer", XenCue{Peer: to.domain, Pages: linkPages}).Ticket
		to.do("Map", XenCue{Peer: from.domain, Pages: linkPages, Ticket: ticket})
	}
}

func join(a, b *actor) {
	a.t.Helper()
	mapEachOther(a, b)
	a.do("Join", XenCue{})
	b.do("Join", XenCue{})
}

func rally(a, b *actor, count int) {
	a.t.Helper()
	serving := a.begin("Rally", XenCue{Count: count, Fill: 1})
	b.do("Rally", XenCue{Count: count})
	answer, err := serving()
	Check(a.t, err)
	a.t.Logf("%v one way between domains %d and %d, over %d round trips", answer.Time/2, a.domain, b.domain, count)
}

// eventually fails unless state comes to return want within ten seconds.
func eventually[T comparable](t *testing.T, what string, want T, state func() T) {
	t.Helper()
	end := time.Now().Add(10 * time.Second)
	for got := state(); got != want; got = state() {
		if time.Now().After(end) {
			t.Fatalf("%s: %+v, want %+v", what, got, want)
		}
		time.Sleep(200 * time.Millisecond)
	}
}
