package typed

import (
	"slices"
	"strings"
	"testing"
	"time"
)

func TestUnquote(t *testing.T) {
	for text, want := range map[string]string{
		`"1M"`: "1M", " ' eth0 '\r": "eth0", `""`: "", `"`: `"`, `"1M'`: `"1M'`, `it's`: `it's`, "": "",
	} {
		if got := Unquote(text); got != want {
			t.Errorf("%q gave %q", text, got)
		}
	}
}

func TestList(t *testing.T) {
	for _, text := range []string{"a,b", "a, b,", " a b ", "a\tb\r\n", ",a,,b", "a,\u00a0b"} {
		if got := List(text); !slices.Equal(got, []string{"a", "b"}) {
			t.Errorf("%q gave %q", text, got)
		}
	}
}

func TestBool(t *testing.T) {
	for text, want := range map[string]bool{"1": true, "Yes": true, " ON\r": true, "TRUE": true, "0": false, "No": false, "off ": false} {
		if got, err := Bool(text); got != want || err != nil {
			t.Errorf("%q gave %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "2", "of", "maybe"} {
		if _, err := Bool(text); err == nil {
			t.Errorf("%q was taken", text)
		}
	}
}

func TestDuration(t *testing.T) {
	for _, text := range []string{"90", "090", "90.0", "90s", " 90 S\r", "90sec", "90 seconds", "1m30s", "1 min 30 s", "1.5m", "90000 ms"} {
		if got, err := Duration(text); got != 90*time.Second || err != nil {
			t.Errorf("%q gave %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "s", "1,5", "1,5s", "9 0s", "1:30", "1m30", "1 month", "1e3"} {
		if got, err := Duration(text); err == nil || !strings.Contains(err.Error(), "90s") {
			t.Errorf("%q gave %v, %v", text, got, err)
		}
	}
}

func TestPath(t *testing.T) {
	t.Setenv("HOME", "/home/ada")
	for text, want := range map[string]string{"~": "/home/ada", "~/key": "/home/ada/key", "./~/key": "./~/key", "~key": "~key", "a ": "a ", "": ""} {
		if got, err := Path(text); got != want || err != nil {
			t.Errorf("%q gave %q, %v", text, got, err)
		}
	}
	t.Setenv("HOME", "")
	if got, err := Path("~/key"); err == nil || !strings.Contains(err.Error(), "$HOME") {
		t.Errorf("with no home: %q, %v", got, err)
	}
}
