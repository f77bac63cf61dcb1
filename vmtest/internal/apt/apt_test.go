package apt

import (
	"context"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/xensock/xensock/vmtest/internal/tool"
)

func TestUpdateIsAdvisedOnlyWhenAptRefuses(t *testing.T) {
	_, missing := tool.Tool{Name: "no-such-apt"}.Path()
	for _, c := range []struct {
		err               error
		update, otherCure bool
	}{
		{exec.Command("false").Run(), true, true},
		{missing, false, true},
		{context.Canceled, false, false},
		{syscall.ENOSPC, false, false},
	} {
		text := Explain(refused(c.err), "do without").Error()
		if strings.Contains(text, "apt-get update") != c.update || strings.Contains(text, "do without") != c.otherCure {
			t.Error(text)
		}
	}
}
