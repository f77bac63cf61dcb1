package xen

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/testkit/fuzzkit"
)

func FuzzStoreMessages(f *testing.F) {
	fuzzkit.Fuzz(f, func(t *testing.T, input []byte) {
		m, err := readMessage(bytes.NewReader(input))
		if err != nil {
			if !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) && !strings.Contains(err.Error(), "claims") {
				t.Error(err)
			}
			return
		}
		clear(input[8:12]) // the transaction, which is not kept
		if len(m.payload) > maxPayload || !bytes.HasPrefix(input, m.encode()) {
			t.Errorf("it gives %#v", m)
		}
		text := strings.TrimSuffix(m.payload, "\x00")
		if list := fields(m.payload); m.payload != "" && (terminated(list...) != text+"\x00" || !slices.Equal(fields(terminated(list...)), list)) {
			t.Errorf("its fields are %q", list)
		}
		if errno, ok := errors.AsType[unix.Errno](parseError(m.payload)); ok && unix.ErrnoName(errno) != text {
			t.Errorf("it is taken for %v", errno)
		}
		if d, err := ParseDomain(text); err == nil && strings.TrimLeft(strconv.Itoa(int(d)), "0") != strings.TrimLeft(text, "0") {
			t.Errorf("it is taken for domain %d", d)
		}
	}, message{opRead, 1, "12"}.encode(), message{opError, 2, terminated("ENOENT")}.encode(), message{opWatchEvent, 0, terminated("a/path", "token")}.encode())
}
