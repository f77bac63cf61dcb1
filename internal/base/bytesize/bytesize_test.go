package bytesize

import (
	"strings"
	"testing"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]int64{
		"0": 0, "65536": 65536, "64k": 65536, "64K": 65536, "64KiB": 65536, "64 kb": 65536,
		" 2M ": 2 << 20, "8G": 8 << 30, "12B": 12, "010": 10, "64Mi": 64 << 20, "1\u00a0GiB\r": 1 << 30,
	} {
		if got, err := Parse(text); got != want || err != nil {
			t.Errorf("Parse(%q) = %d, %v; want %d", text, got, err, want)
		}
	}
	for _, text := range []string{"", "k", "-1", "1.5M", "64q", "0x10", "1,024", "9999999999999G"} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), "64KiB") {
			t.Errorf("Parse(%q): error %v does not show a valid form", text, err)
		}
	}
}

func TestFormat(t *testing.T) {
	for n, want := range map[int64]string{0: "0 B", 1025: "1025 B", 4096: "4 KiB", 1536 << 10: "1536 KiB", 64 << 20: "64 MiB", 1 << 30: "1 GiB"} {
		got := Format(n)
		if back, err := Parse(got); got != want || back != n || err != nil {
			t.Errorf("Format(%d) = %q, which parses as %d, %v; want %q", n, got, back, err, want)
		}
	}
}
