package relay

import (
	"strings"
	"syscall"
	"testing"
)

func TestCuresFitTheirCauses(t *testing.T) {
	for _, c := range []struct {
		err       error
		want, not string
	}{
		{explainListen(syscall.EADDRINUSE), "another --port", "ulimit"},
		{explainListen(syscall.EMFILE), "ulimit -n", "--port"},
		{explainTun(syscall.ENOENT), "modprobe tun", "root"},
		{explainTun(syscall.ENODEV), "modprobe tun", "root"},
		{explainTun(syscall.EPERM), "root", "modprobe"},
	} {
		if text := c.err.Error(); !strings.Contains(text, c.want) || strings.Contains(text, c.not) {
			t.Errorf("want %q and not %q in: %s", c.want, c.not, text)
		}
	}
}
