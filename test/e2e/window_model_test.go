//go:build mpi

package e2e

import (
	"fmt"
	"regexp"
	"strconv"
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/seed"
)

func TestWindowsFollowTheModel(t *testing.T) { followModel(t, 150) }

// followModel runs testdata/model, which checks random one-sided calls against
// its own prediction. Each job has that many rounds, and a seed of its own.
func followModel(t *testing.T, rounds int) {
	onBothVersions(t, func(t *testing.T, m openMPI) {
		model := func(t *testing.T) string {
			command := fmt.Sprintf("%s %d %d", m.program("model"), seed.Random(t).Uint32(), rounds)
			t.Log(command)
			return command
		}
		onEveryRoute(t, func(t *testing.T, parameters, via string) {
			m.start(t, "-n 3", yield, parameters, model(t)).passes().routes(0, via, via).carriesPuts(1, 2)
		})
		t.Run("small limits", func(t *testing.T) {
			m.start(t, "-n 2", yield, "ring_size=4k max_send_size=128", model(t)).passes().routes(0, viaLocal).carriesPuts(1)
		})
		t.Run("two hosts", func(t *testing.T) {
			m.acrossHosts(t, yield, model(t)).passes().routes(0, viaLocal).carriesPuts(1)
		})
		t.Run("one rank", func(t *testing.T) { m.start(t, "-n 1", model(t)).passes() })
	})
}

// carriesPuts checks that xensock has carried at least what the model's rank 0 has put to each peer given.
func (j *job) carriesPuts(peers ...int) {
	j.t.Helper()
	for _, peer := range peers {
		line := regexp.MustCompile(fmt.Sprintf(`put (\d+) bytes to rank %d\n`, peer))
		found := line.FindStringSubmatch(j.output())
		if found == nil {
			j.fatalf("the output lacks the bytes put to rank %d", peer)
		}
		j.carries(Must(strconv.ParseInt(found[1], 10, 64)), peer)
	}
}
