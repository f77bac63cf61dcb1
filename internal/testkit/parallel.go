package testkit

import (
	"flag"
	"strconv"
)

// ParallelByDefault lets so many parallel tests run at once, unless -parallel is
// given. Go's own default is one for each core, which is too few for tests that
// mostly wait. It is for TestMain, before the flags are parsed.
func ParallelByDefault(tests int) {
	Must(0, flag.Set("test.parallel", strconv.Itoa(tests)))
}
