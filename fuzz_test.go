package xensock

import (
	"errors"
	"net"
	"testing"

	"github.com/xensock/xensock/internal/testkit/fuzzkit"
)

func FuzzParseAddr(f *testing.F) {
	fuzzkit.Fuzz(f, func(t *testing.T, text string) {
		addr, err := parseAddr(text, 3)
		if err != nil {
			if _, ok := errors.AsType[*net.AddrError](err); !ok {
				t.Error(err)
			}
		} else if again, err := parseAddr(addr.String(), 4); err != nil || *again != *addr {
			t.Errorf("%v came back as %v, %v", addr, again, err)
		}
	}, "7:5000", ":65535")
}
