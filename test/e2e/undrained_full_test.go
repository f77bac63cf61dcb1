//go:build mpi && guests && long && full

package e2e

import (
	"testing"

	"github.com/xensock/xensock/grant"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/vmtest"
)

func TestManyUndrainedMigrations(t *testing.T) {
	m := bootForMigration(t, grant.Pmem, vmtest.Pmem)
	m.home.RemoveInterlocks(m.vm2)
	Check(t, m.home.MigrateTo(m.away.Daemon, m.vm2))
	m.undrainedUnderLoad(20)
}
