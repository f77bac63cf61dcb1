package vmtest

import (
	"context"
	"errors"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	. "github.com/xensock/xensock/internal/testkit"
)

func TestTrialIsRemembered(t *testing.T) {
	path := filepath.Join(t.TempDir(), "trial")
	hang, crash := &BootError{Err: errNoAnswer}, errors.New("crash")
	for _, step := range []struct {
		name, subject string
		asked         Accel
		outcome       error
		tries         bool
		want          Accel // Auto for an error
	}{
		{"quick failure", "a", Auto, crash, true, TCG},
		{"which is not remembered", "a", Auto, hang, true, TCG},
		{"but a hang is", "a", Auto, nil, false, TCG},
		{"insisting tries again", "a", KVM, hang, true, Auto},
		{"and may succeed", "a", KVM, nil, true, KVM},
		{"which is remembered", "a", Auto, hang, false, KVM},
		{"until the software changes", "b", Auto, hang, true, TCG},
	} {
		tried := false
		got, err := trialRecord{path, step.subject}.decide(t.Context(), Config{Accel: step.asked}, func() error {
			tried = true
			return step.outcome
		})
		if got != step.want || tried != step.tries || (err != nil) != (step.want == Auto) {
			t.Errorf("%s: got %v, %v, tried: %v", step.name, got, err, tried)
		}
	}
}

func TestInterruptedTrialIsNotRemembered(t *testing.T) {
	record := trialRecord{path: filepath.Join(t.TempDir(), "trial")}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := record.decide(ctx, Config{}, func() error {
		cancel()
		return errNoAnswer
	})
	if !errors.Is(err, context.Canceled) || record.read() != Auto {
		t.Errorf("got %v, with %v on record", err, record.read())
	}
}

// A stopped process stands for one that a busy machine gives no turn.
func TestTrialCountsOnlyTheTimeThatItRuns(t *testing.T) {
	const limit = 50 * time.Millisecond
	spinner := exec.CommandContext(t.Context(), "sh", "-c", "kill -STOP $$; while :; do :; done")
	Check(t, spinner.Start())
	t.Cleanup(func() { _ = spinner.Wait() }) // the end of the test kills it
	pid := func() int { return spinner.Process.Pid }

	starved, cancel := context.WithTimeout(t.Context(), 6*limit)
	defer cancel()
	if awaitCPUTime(starved, pid, limit) {
		t.Fatal("a process that had no turn ran out of time")
	}
	Eventually(t, "a process that spins runs out of time", func() bool {
		Check(t, spinner.Process.Signal(syscall.SIGCONT))
		running, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		return awaitCPUTime(running, pid, limit)
	})
}
