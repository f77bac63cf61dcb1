package advice

import (
	"errors"
	"fmt"
	"net"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"
)

func socketError(call string, errno syscall.Errno) error {
	return &net.OpError{Op: "dial", Net: "tcp", Addr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 1}, Err: os.NewSyscallError(call, errno)}
}

func TestEachResourceHasItsCure(t *testing.T) {
	for err, cure := range map[error]string{
		socketError("socket", syscall.EMFILE):         `limited to \d+ file descriptors: raise ulimit -n`,
		socketError("socket", syscall.ENFILE):         `fs.file-max`,
		socketError("socket", syscall.ENOBUFS):        `memory`,
		syscall.ENOMEM:                                `memory`,
		socketError("connect", syscall.EADDRNOTAVAIL): `ip_local_port_range, which is \d+ to \d+`,
	} {
		got := Explain(err)
		if !Exhausted(err) || !errors.Is(got, err) || !regexp.MustCompile(`\(.*`+cure+`.*\)$`).MatchString(got.Error()) {
			t.Errorf("want %q in brackets, got: %v", cure, got)
		}
	}
}

func TestOtherErrorsAreLeftAlone(t *testing.T) {
	for _, err := range []error{
		nil,
		socketError("connect", syscall.ECONNREFUSED),
		socketError("bind", syscall.EADDRNOTAVAIL),
		fmt.Errorf("%w (use smaller rings)", syscall.ENOMEM),
	} {
		if got := Explain(err); !errors.Is(err, got) {
			t.Errorf("%v became: %v", err, got)
		}
	}
}

func TestHardLimitIsNamedOnlyWhenItBinds(t *testing.T) {
	if got := descriptorCure(syscall.Rlimit{Cur: 64, Max: 4096}); !strings.Contains(got, "up to 4096") || strings.Contains(got, "hard") {
		t.Errorf("below it: %s", got)
	}
	if got := descriptorCure(syscall.Rlimit{Cur: 64, Max: 64}); !strings.Contains(got, "hard limit") {
		t.Errorf("at it: %s", got)
	}
}

func TestCureIsGivenOnlyForItsCause(t *testing.T) {
	for cause, want := range map[error]string{
		syscall.EACCES: "permission denied (use sudo)",
		syscall.ENOENT: "no such file or directory",
		syscall.ENFILE: Explain(syscall.ENFILE).Error(),
	} {
		if got := For(cause, "use sudo", syscall.EROFS, os.ErrPermission); got.Error() != want || !errors.Is(got, cause) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
