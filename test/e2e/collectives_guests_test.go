//go:build mpi && guests && long

package e2e

import "testing"

// collectivesOnTwoHosts is for vm1, vm2 | vm3.
func (c cluster) collectivesOnTwoHosts(t *testing.T) {
	command := openMPI4.collectivesCommand(t, "a,a,b", "rounds 8 sizes 64 operators")
	c.start(t, napping(t), "--bind-to none --host vm1,vm2,vm3", command).passes().routes(0, viaRegion, viaTCP).servesAll(3)
}
