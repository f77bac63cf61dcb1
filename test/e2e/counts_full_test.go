//go:build mpi && full

package e2e

import (
	"testing"
)

func TestRegionIsFreeAfter50KilledJobs(t *testing.T) { killJobs(t, 50) }

func Test64RanksFit256MiB(t *testing.T) { crowdFits(t, 64, 256<<20) }

func TestWindowsFollowTheModelAtLength(t *testing.T) { followModel(t, 5000) }

func TestSharedWindowsFollowTheModelAtLength(t *testing.T) { followModelInSharedPages(t, 3000, 30) }

func TestCollectivesFollowTheModelAtLength(t *testing.T) { collectivesFollowModel(t, 3000) }
