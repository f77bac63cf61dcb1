// Package environ reads environment variables, also inside an MPI process, where Go is
// started without them.
package environ

import (
	"cmp"
	"os"
	"strings"
)

// Get is os.Getenv, but also knows the variables with which the process was started.
func Get(name string) string { return cmp.Or(os.Getenv(name), atStart(name)) }

func atStart(name string) string {
	settings, _ := os.ReadFile("/proc/self/environ") // a process that may not read it has only Go's
	for setting := range strings.SplitSeq(string(settings), "\x00") {
		value, found := strings.CutPrefix(setting, name+"=")
		if found {
			return value
		}
	}
	return ""
}
