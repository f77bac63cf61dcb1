package replaced

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	. "github.com/xensock/xensock/internal/testkit"
)

// remap puts another file under every mapping that this process has made by the name of
// path. Other threads see each mapping change in one step.
func remap(t *testing.T, path, other string) {
	file := Must(os.OpenFile(other, os.O_RDWR, 0))
	defer file.Close()
	found := false
	for line := range strings.Lines(string(Must(os.ReadFile("/proc/self/maps")))) {
		if !strings.HasSuffix(line, " "+path+"\n") {
			continue
		}
		var start, end uintptr
		Must(fmt.Sscanf(line, "%x-%x", &start, &end))
		_, _, errno := unix.Syscall6(unix.SYS_MMAP, start, end-start, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_FIXED, file.Fd(), 0)
		found = found || errno == 0
	}
	if !found {
		t.Errorf("no mapping of %s was replaced", path)
	}
}
