//go:build guests && long && full

package vmtest_test

import (
	"testing"

	"github.com/xensock/xensock/vmtest"
)

func TestClusterUnderNestedKVM(t *testing.T) { testCluster(t, vmtest.NestedKVM) }
