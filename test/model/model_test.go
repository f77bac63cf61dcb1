//go:build spin

package model

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
)

const (
	sound = "errors: 0"
	hangs = "pan:1: invalid end state"
	wrong = "pan:1: assertion violated"
)

// verify searches all states of a model, and returns Spin's report.
func verify(t *testing.T, model, without string) (report string) {
	dir := t.TempDir()
	Check(t, os.CopyFS(dir, os.DirFS(".")))
	optimise := "-O0" // a fault is found sooner than the compiler has finished
	if without == "NOTHING" {
		optimise = "-O1"
	}
	for _, command := range [][]string{
		{"spin", "-DWITHOUT_" + without, "-a", model + ".pml"},
		{"cc", optimise, "-w", "-DSAFETY", "-o", "pan", "pan.c"},
		{"./pan", "-m100000"},
	} {
		// Other packages' tests run meanwhile, and those have timeouts.
		cmd := exec.CommandContext(t.Context(), "nice", command...)
		cmd.Dir = dir
		out, err := cmd.CombinedOutput()
		report = string(out)
		if err != nil {
			t.Fatalf("%s: %v (scripts/install-deps installs Spin)\n%s", command[0], err, report)
		}
	}
	return report
}

func TestModels(t *testing.T) {
	for model, outcomes := range map[string]map[string]string{
		"wake":   {"NOTHING": sound, "REQUEST_FENCE": hangs, "HEADER_FENCE": hangs, "POSITION_FENCE": hangs, "SECOND_LOOK": hangs},
		"sleep":  {"NOTHING": sound, "FENCE": hangs, "MISSED_REQUESTS": hangs, "SECOND_LOOK": hangs},
		"gate":   {"NOTHING": sound, "MEMBARRIER": wrong, "SECOND_LOOK": wrong},
		"switch": {"NOTHING": sound, "STOP": wrong, "SAVING": wrong, "HOLDING": wrong, "AGREEMENT": wrong},
		"region": {"NOTHING": sound, "SWAP": wrong, "GENERATION": wrong, "READER": wrong, "SLOT_LAST": wrong,
			"CLEARING": wrong, "WITHDRAWAL": wrong, "TAKEOVER": wrong},
		"area": {"NOTHING": sound, "KEEPER": wrong, "SECOND_LOOK": wrong, "CLOSED_FIRST": wrong, "TAKEOVER": wrong, "REMAINDER": wrong},
		"lane": {"NOTHING": sound, "OFFSET_FIRST": wrong, "FINISHING": wrong, "ENDING": hangs, "RETIRING": hangs,
			"INTERRUPT": hangs, "LOOK_AFTER_READ": wrong, "LOOK_AFTER_EOF": wrong, "LAST_RECORDS": wrong, "NEWEST_FIRST": wrong,
			"RETIRED_FIRST": hangs, "SAVING": wrong, "OLDEST_SAVED_FIRST": wrong, "INTERRUPT_AFTER_SAVING": hangs, "WINDING_DOWN": hangs},
		"board": {"NOTHING": sound, "ENTRY_FIRST": hangs, "COUNTING": hangs, "READ_AFTER_WAKE": hangs, "TELLING_ALL": hangs,
			"ARM_AFTER_SPIN": hangs, "POLLING_ENDED_FIRST": hangs, "READ_AFTER_SPIN": hangs, "PARKED_FIRST": hangs, "SECOND_LOOK": hangs},
		"resume": {"NOTHING": sound, "COUNT_LAST": wrong, "CHOOSING": wrong, "FOLLOWING": wrong, "LOG": wrong, "HIGHEST_ACK": wrong,
			"ACK_BEFORE_MARKER": wrong, "SETTLING": wrong, "SECRET": wrong, "DOUBT": hangs, "GIVING_UP": hangs},
		"mail": {"NOTHING": sound, "DORMANCY": wrong, "SEAL": wrong, "LAST_COLLECTION": wrong, "COUNT": wrong},
		"window": {"NOTHING": sound, "SECOND_LOOK": wrong, "CLOSING_FIRST": wrong, "REVOCATION": hangs, "WAITING": wrong, "PAUSE": wrong,
			"KEEPING_LOCK": wrong, "NUDGE": hangs, "SECOND_TRY": hangs, "UPDATER": wrong, "EVICTION": hangs, "FORGETTING": hangs},
	} {
		for without, want := range outcomes {
			t.Run(model+" without "+strings.ToLower(without), func(t *testing.T) {
				t.Parallel()
				report := verify(t, model, without)
				partial := strings.Contains(report, "too small") || strings.Contains(report, "Search not completed")
				if !strings.Contains(report, want) || want == sound && partial {
					t.Errorf("want %q, got:\n%s", want, report)
				}
			})
		}
	}
}
