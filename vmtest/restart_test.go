//go:build guests && long

package vmtest_test

import (
	"testing"

	"github.com/xensock/xensock/vmtest"
)

// Two guests have no switch between them, so this is not TestCluster's path.
func TestRestartOnDirectLink(t *testing.T) {
	c, err := vmtest.Boot(t.Context(), vmtest.Config{BinDir: binDir})
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	vm1, vm2 := c.Guests[0], c.Guests[1]
	sh(t, vm1, `busybox ping -c1 $1`, vm2.IPv4.String())
	vm2.Kill()
	// Fill the cable, which nobody is reading.
	sh(t, vm1, `! busybox ping -q -c 10 -i 0.01 -W 1 -s 60000 $1`, vm2.IPv4.String())
	if err := vm2.Restart(t.Context()); err != nil {
		t.Fatal(err)
	}
	expect(t, "after the restart", sh(t, vm1, `xsvm-rsh vm2 hostname`), "vm2")
}
