//go:build mpi

package e2e

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	. "github.com/xensock/xensock/internal/testkit"
)

// A launcher runs mpirun somewhere.
type launcher func(ctx context.Context, output io.Writer, args []string) error

// A job is one run of mpirun, or of another command.
type job struct {
	t    *testing.T
	done chan struct{}
	err  error

	mu  sync.Mutex
	out strings.Builder
}

// hang is how long a job may take before it counts as hanging.
const hang = 10 * time.Minute

// start runs mpirun with the words of the arguments. A word name=value stands
// for "--mca btl_xensock_name value". Unless btl is set, it is xensock,self.
// The report is on, unless there is a word report=0.
func (launch launcher) start(t *testing.T, words ...string) *job {
	args := strings.Fields(strings.Join(words, " "))
	if !slices.Contains(args, "btl") {
		args = append([]string{"--mca", "btl", "xensock,self"}, args...)
	}
	var expanded []string
	if !slices.Contains(args, "report=0") {
		expanded = []string{"--mca", "btl_xensock_report", "1"}
	}
	for _, word := range args {
		if name, value, ok := strings.Cut(word, "="); ok && strings.ToLower(name) == name {
			expanded = append(expanded, "--mca", "btl_xensock_"+name, value)
		} else {
			expanded = append(expanded, word)
		}
	}
	// "--mca btl default" is this file's way to give no --mca btl at all.
	if i := slices.Index(expanded, "default"); i >= 2 {
		expanded = slices.Delete(expanded, i-2, i+1)
	}
	return startJob(t, func(ctx context.Context, output io.Writer) error {
		ctx, cancel := context.WithTimeout(ctx, hang)
		defer cancel()
		err := launch(ctx, output, expanded)
		return cmp.Or(ctx.Err(), err)
	})
}

// startJob calls run, and ends it with the test.
func startJob(t *testing.T, run func(ctx context.Context, output io.Writer) error) *job {
	j := &job{t: t, done: make(chan struct{})}
	go func() {
		defer close(j.done)
		j.err = run(t.Context(), j)
	}()
	t.Cleanup(func() { <-j.done })
	return j
}

func (j *job) Write(p []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.out.Write(p)
}

func (j *job) output() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.out.String()
}

func (j *job) fatalf(format string, args ...any) {
	j.t.Helper()
	j.t.Fatalf("%s\noutput:\n%s", fmt.Sprintf(format, args...), j.output())
}

func (j *job) ends(limit time.Duration) {
	j.t.Helper()
	select {
	case <-j.done:
	case <-time.After(limit):
		j.fatalf("the job has not ended after %v", limit)
	}
}

// succeeds waits for the job, which must end well and print all that is given.
func (j *job) succeeds(texts ...string) *job {
	j.t.Helper()
	j.ends(hang)
	if j.err != nil {
		j.fatalf("the job failed: %v", j.err)
	}
	return j.prints(texts...)
}

// passes is succeeds for testdata/traffic.c.
func (j *job) passes(texts ...string) *job {
	j.t.Helper()
	return j.succeeds(append(texts, "passed\n")...)
}

// fails waits for the job, which must fail within the limit and print all that is given.
func (j *job) fails(limit time.Duration, texts ...string) *job {
	j.t.Helper()
	j.ends(limit)
	if j.err == nil || errors.Is(j.err, context.DeadlineExceeded) {
		j.fatalf("want a failure, got %v", j.err)
	}
	return j.prints(texts...)
}

func (j *job) prints(texts ...string) *job {
	j.t.Helper()
	for _, text := range texts {
		if !strings.Contains(j.output(), text) {
			j.fatalf("the output lacks %q", text)
		}
	}
	return j
}

func (j *job) printsWithin(limit time.Duration, text string) {
	j.t.Helper()
	for deadline := time.Now().Add(limit); !strings.Contains(j.output(), text) && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
	}
	j.prints(text)
}

// ready waits until the scenario "until" is under way, and returns the process IDs of its two ranks.
func (j *job) ready() (pids [2]int) {
	j.t.Helper()
	for {
		if found := regexp.MustCompile(`ready (\d) (\d+)\n`).FindAllStringSubmatch(j.output(), -1); len(found) == 2 {
			for _, m := range found {
				pids[Must(strconv.Atoi(m[1]))] = Must(strconv.Atoi(m[2]))
			}
			return pids
		}
		select {
		case <-j.done:
			j.fatalf("the job ended before it was ready: %v", j.err)
		case <-time.After(5 * time.Millisecond):
		}
	}
}

// A report is one line of btl_xensock_report.
type report struct {
	rank, peer             int
	domains, path, why     string
	ring, shmSent, tcpSent int64
}

var reportLine = regexp.MustCompile(`xensock: rank (\d+) on \S+: peer rank (\d+) on \S+: domains=(\S+) path=(\w+) ring=(\d+) shm_sent=(\d+) shm_received=\d+ tcp_sent=(\d+) tcp_received=\d+ why="(.*)"`)

func (j *job) reports() map[[2]int]report {
	all := map[[2]int]report{}
	for _, m := range reportLine.FindAllStringSubmatch(j.output(), -1) {
		n := func(i int) int64 { return Must(strconv.ParseInt(m[i], 10, 64)) }
		r := report{int(n(1)), int(n(2)), m[3], m[4], m[8], n(5), n(6), n(7)}
		all[[2]int{r.rank, r.peer}] = r
	}
	return all
}

// Routes are what carries a pair's bytes.
const (
	viaLocal  = "local"
	viaRegion = "region"
	viaXen    = "xen"
	viaTCP    = "tcp"
	viaOther  = "another BTL"
)

// whyBypassed is the report's reason for a peer that another BTL has got, or "".
func (j *job) whyBypassed(rank, peer int) string {
	line := regexp.MustCompile(fmt.Sprintf(`xensock: rank %d on \S+: (?:peer rank %d on \S+: path=other why=|standing aside: )(.*)`, rank, peer))
	if m := line.FindStringSubmatch(j.output()); m != nil {
		return m[1]
	}
	return ""
}

// bypasses checks that the report gives a peer to another BTL, for a reason with all that is given.
func (j *job) bypasses(rank, peer int, texts ...string) *job {
	j.t.Helper()
	why := j.whyBypassed(rank, peer)
	if why == "" || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(why, text) }) {
		j.fatalf("from rank %d to %d: want another BTL because of %q, got %q", rank, peer, texts, why)
	}
	return j
}

// route says which way all of a rank's bytes to a peer went.
func (j *job) route(rank, peer int) string {
	r, ok := j.reports()[[2]int{rank, peer}]
	backend := regexp.MustCompile(`through the (\w+) back end`).FindStringSubmatch(r.why)
	switch {
	case !ok && j.whyBypassed(rank, peer) != "":
		return viaOther
	case r.path == "tcp" && r.shmSent == 0 && r.tcpSent > 0:
		return viaTCP
	case r.path == "shm" && r.tcpSent == 0 && r.shmSent > 0 && backend != nil:
		return backend[1]
	}
	return fmt.Sprintf("unclear: %+v", r)
}

// routes checks the way from one rank to each other, in order of rank.
func (j *job) routes(from int, want ...string) *job {
	j.t.Helper()
	for i, via := range want {
		peer := i
		if i >= from {
			peer++
		}
		if got := j.route(from, peer); got != via {
			j.fatalf("from rank %d to %d: want %s, got %s", from, peer, via, got)
		}
	}
	return j
}

// warnsOnce checks that there is one line about a fallback, with all that is given.
func (j *job) warnsOnce(texts ...string) *job {
	j.t.Helper()
	lines := regexp.MustCompile(`xensock: .*using TCP to .*`).FindAllString(j.output(), -1)
	if len(lines) != 1 || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(lines[0], text) }) {
		j.fatalf("want one warning with %q, got %q", texts, lines)
	}
	return j
}
