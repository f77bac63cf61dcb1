//go:build mpi

package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/xsbench/measure"
)

// benchOptions make a short run that checks every byte. The file for the result comes next.
const benchOptions = "--sizes 8,100k --time 100ms --verify --compare --svg /dev/null --json"

// benchResult reads a result, and checks who was measured and which way xensock's bytes went.
func benchResult(t *testing.T, file, via, contenders string) (r measure.Result) {
	t.Helper()
	Check(t, json.Unmarshal(Must(os.ReadFile(file)), &r))
	var got []string
	for _, row := range r.Rows {
		got = append(got, string(row.Contender))
		right := row.Path == measure.OverShared && row.TCPBytes == 0 && strings.Contains(row.Why, via+" back end")
		if via == viaTCP {
			right = row.Path == measure.OverTCP && row.SharedBytes == 0
		}
		if row.Contender == measure.Xensock && !right {
			t.Errorf("want %s, got %+v", via, row)
		}
	}
	if strings.Join(got, " ") != contenders+" "+contenders || !r.Verified {
		t.Errorf("want %s at two sizes, got %+v", contenders, r)
	}
	return r
}

func TestXsbenchUnderMpirun(t *testing.T) {
	xsbench := filepath.Join(root, "build", "bin", "xsbench")
	onEveryRoute(t, func(t *testing.T, parameters, via string) {
		file := filepath.Join(t.TempDir(), "result")
		j := here.start(t, "-n 2", parameters, xsbench, "latency", benchOptions, file).succeeds()
		if strings.Count(j.output(), "Latency, one way") != 1 {
			j.fatalf("want one table")
		}
		if via == viaTCP {
			benchResult(t, file, via, "xensock tcp unix")
		} else {
			benchResult(t, file, via, "xensock tcp unix floor")
		}
	})
	t.Run("three ranks", func(t *testing.T) { here.start(t, "-n 3", xsbench, "rate").fails(hang, "size is 3", "-n 2") })
}
