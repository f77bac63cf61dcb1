//go:build guests

package vmtest_test

import (
	"context"
	"fmt"
	"log"

	"github.com/xensock/xensock/vmtest"
)

// This boots two guests, and has one run a command in the other.
func Example() {
	ctx := context.Background()
	cluster, err := vmtest.Boot(ctx, vmtest.Config{BinDir: "../build/bin"}) // where make puts xsvm
	if err != nil {
		log.Fatal(err)
	}
	defer cluster.Close()

	out, err := cluster.Guests[0].Output(ctx, "xsvm-rsh", "vm2", "hostname")
	if err != nil {
		log.Print(err)
	}
	fmt.Print(out)
	// Output: vm2
}
