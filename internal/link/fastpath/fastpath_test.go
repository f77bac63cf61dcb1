package fastpath

import (
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/xensock/xensock/internal/link/frame"
	"github.com/xensock/xensock/internal/testkit/cheader"
)

func TestGeneratedHeader(t *testing.T) {
	var h cheader.Header
	h.Include("../../../ringbuf/layout.h")
	for _, c := range []struct {
		name  string
		value uint64
	}{
		{"LEASE_LENT", Lent}, {"LEASE_BUSY", Busy}, {"FRAME_HEADER", frame.HeaderSize}, {"MAX_FRAME_BODY", frame.MaxBody},
		{"FRAME_DATA", uint64(frame.Data)}, {"FRAME_CREDIT", uint64(frame.Credit)}, {"FRAME_ACK", uint64(frame.Ack)},
		{"WINDOW", frame.Window}, {"REPAY_AT", frame.RepayAt}, {"ACK_WITH_DATA_AT", frame.AckWithDataAt},
		{"STAND_BY_NS", uint64(StandBy)},
	} {
		h.Const(c.name, c.value)
	}
	h.Struct(reflect.TypeFor[Gate]())
	h.Struct(reflect.TypeFor[Lease]())
	h.Struct(reflect.TypeFor[FastPath]())
	h.Struct(reflect.TypeFor[Doorbell]())
	h.Struct(reflect.TypeFor[Signals]())
	h.Struct(reflect.TypeFor[Sockets]())
	h.Check(t, "layout.h")
}

func TestMembarrierCures(t *testing.T) {
	all := []string{"seccomp", "4.14"}
	for errno, want := range map[syscall.Errno][]string{syscall.EPERM: {"seccomp"}, syscall.EINVAL: {"4.14"}, syscall.ENOSYS: all, syscall.ENOMEM: nil} {
		err := explainMembarrier(errno)
		for _, word := range all {
			if wanted := slices.Contains(want, word); strings.Contains(err.Error(), word) != wanted {
				t.Errorf("want %q: %v, in: %v", word, wanted, err)
			}
		}
	}
}
