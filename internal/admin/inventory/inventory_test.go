package inventory

import (
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"
)

// Real regions and processes are in the tests of xsctl.

func FuzzPrintable(f *testing.F) {
	for _, text := range []string{"vm1", `größe "x" \`, "\x1b[2J", "\xff\xc2", "a\u202eb\u009b\n", "\ufffd"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		safe := func(s string) bool {
			return utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool { return r == utf8.RuneError || !strconv.IsPrint(r) })
		}
		if got := Printable(text); !safe(got) || safe(text) != (got == text) || len(got) < len(text) {
			t.Errorf("%q became %q", text, got)
		}
	})
}
