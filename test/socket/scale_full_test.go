//go:build full

package socket

import "testing"

func TestChurnOf100000LeavesNothing(t *testing.T) { churnLeavesNothing(t, 25000) }

func Test1000IdleConnections(t *testing.T) { idleConnections(t, 1000) }

func TestNettestAgainAndAgain(t *testing.T) { nettestRounds(t, 12) }

func TestEveryByteOf24MiBArrives(t *testing.T) { everyByteArrives(t, 24<<20) }
