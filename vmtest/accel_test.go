package vmtest

import (
	"strings"
	"syscall"
	"testing"
)

func TestClosedKVMIsToldFromMissingKVM(t *testing.T) {
	for cause, closed := range map[error]bool{syscall.EACCES: true, syscall.ENOENT: false} {
		text := explainKVM(cause).Error()
		if strings.Contains(text, "kvm group") != closed || strings.Contains(text, "enable virtualization") == closed {
			t.Error(text)
		}
	}
}
