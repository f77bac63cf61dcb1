//go:build libxensock

package libxensock

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
)

// The program fails if its descriptors, threads or memory grow.
func TestEndedSessionsAndPeersLeaveNothing(t *testing.T) {
	const rounds = 300
	churn := compile(t, "churn")
	Check(t, os.Symlink(Must(filepath.Abs(goLibrary)), besideProgram(churn)))
	for _, scenario := range []string{"sessions", "peers"} {
		for backends, route := range map[string]string{"local": "path=shm", "none": "path=tcp"} {
			t.Run(scenario+" with backends="+backends, func(t *testing.T) {
				t.Parallel()
				out, err := exec.Command(churn, scenario, fmt.Sprint(rounds), "if_include=lo", "report=1", "backends="+backends).CombinedOutput()
				var others []string
				reports := 0
				for line := range strings.Lines(string(out)) {
					if strings.Contains(line, route) {
						reports++
					} else {
						others = append(others, line)
					}
				}
				// Both ranks report on each other in every round.
				if err != nil || reports != 2*rounds {
					t.Errorf("error %v, and %d reports with %s, want %d:\n%s", err, reports, route, 2*rounds, strings.Join(others, ""))
				}
			})
		}
	}
}
