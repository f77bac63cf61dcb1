//go:build mpi && full

package e2e

import "testing"

func TestAJobSurvives1000Cuts(t *testing.T) {
	onBothVersions(t, func(t *testing.T, m openMPI) {
		t.Run("rounds", func(t *testing.T) { m.survivesCuts(t, 4, "rounds", 1000) })
		t.Run("threads", func(t *testing.T) { m.survivesCuts(t, 3, "threads", 1000) })
	})
}
