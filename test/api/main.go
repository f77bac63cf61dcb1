// Api keeps the baseline of the public Go API, against which a test checks the
// packages. Run in the folder test, it rewrites the baseline, unless that would
// record an incompatible change and -force is not given.
package main

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
)

// public are the packages that other modules may rely on.
var public = []string{".", "./btl", "./grant", "./modex", "./ringbuf", "./vmtest"}

const baselineDir = "test/api/baseline"

func main() {
	force := flag.Bool("force", false, "record incompatible changes too")
	flag.Parse()
	m, err := load("..", public...)
	if err == nil {
		err = m.record(filepath.Join("..", baselineDir), *force)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "api:", err)
		os.Exit(1)
	}
}
