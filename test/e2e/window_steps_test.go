//go:build mpi

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	. "github.com/xensock/xensock/internal/testkit"
)

// What the report says of a window.
const (
	inSharedPages  = "a window's memory lies in shared pages"
	madePrivate    = "a window has moved to private memory"
	readByOtherBTL = "uses messages: this guest's other ranks may read its memory through the "
	leftOwner      = "using messages for a window of rank 1: "
)

// owner is the rank whose memory testdata/window/steps.c uses.
const owner = 1

// A steppedJob is a job of testdata/window/steps.c.
type steppedJob struct {
	*job
	dir   string
	pids  []int // by rank
	steps int   // that it has been given
}

// startStepped returns once the ranks have their window. The start function gets the end of mpirun's command line.
func startStepped(t *testing.T, m openMPI, dir string, ranks, size int, start func(program string) *job) *steppedJob {
	t.Helper()
	dir = Must(os.MkdirTemp(dir, "steps"))
	Check(t, os.Chmod(dir, 0o755))
	j := &steppedJob{job: start(fmt.Sprint(m.program("window/steps"), " follow ", dir, " ", size, " ", payloadText)), dir: dir}
	for rank := range ranks {
		found := j.await(fmt.Sprintf(`process %d (\d+)\n`, rank))
		j.pids = append(j.pids, Must(strconv.Atoi(found[1])))
	}
	return j
}

// await returns the first match of a pattern in the output, and its groups.
func (j *steppedJob) await(pattern string) []string {
	j.t.Helper()
	const patience = 3 * time.Minute
	wanted := regexp.MustCompile(pattern)
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); {
		hasEnded := false
		select {
		case <-j.done:
			hasEnded = true
		case <-time.After(5 * time.Millisecond):
		}
		found := wanted.FindStringSubmatch(j.output())
		if found != nil {
			return found
		}
		if hasEnded {
			break
		}
	}
	j.fatalf("nothing matches %q", pattern)
	return nil
}

// begin gives the ranks a step, and returns its number.
func (j *steppedJob) begin(name string, rank int) int {
	draft := filepath.Join(j.dir, "draft")
	Check(j.t, os.WriteFile(draft, fmt.Appendln(nil, name, rank), 0o644))
	Check(j.t, os.Rename(draft, filepath.Join(j.dir, strconv.Itoa(j.steps))))
	j.steps++
	return j.steps - 1
}

// do has all ranks take a step.
func (j *steppedJob) do(name string, rank int) {
	j.t.Helper()
	step := j.begin(name, rank)
	for each := range j.pids {
		j.await(fmt.Sprintf("done %d %d\n", step, each))
	}
}

// storm has all ranks but one contend for the owner's memory until the next step.
func (j *steppedJob) storm(idle int) {
	j.t.Helper()
	step := j.begin("storm", idle)
	for each := range j.pids {
		if each != idle {
			j.await(fmt.Sprintf("storming %d %d\n", step, each))
		}
	}
}

// isDirect has a rank lock, put, get and use atomics while the owner's process is stopped, so that no message could be
// answered. The shell runs a script where the owner does.
func (j *steppedJob) isDirect(origin int, shell func(script string)) {
	j.t.Helper()
	pid := j.pids[owner]
	shell(fmt.Sprintf("kill -STOP %d; while grep -h ^State /proc/%[1]d/task/*/status | grep -qv stopped; do sleep 0.01; done", pid))
	defer shell(fmt.Sprint("kill -CONT ", pid))
	step := j.begin("operate", origin)
	j.await(fmt.Sprintf("done %d %d\n", step, origin))
}

// says waits for a line of a rank's report.
func (j *steppedJob) says(rank int, text string) {
	j.t.Helper()
	j.await(fmt.Sprintf(`xensock: rank %d on \S+: .*%s`, rank, regexp.QuoteMeta(text)))
}

func (j *steppedJob) end() *job {
	j.t.Helper()
	j.begin("end", 0)
	return j.passes()
}

func (j *job) lacks(text string) *job {
	j.t.Helper()
	if strings.Contains(j.output(), text) {
		j.fatalf("the output has %q", text)
	}
	return j
}
