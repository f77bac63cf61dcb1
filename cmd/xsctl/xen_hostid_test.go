package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/xensock/xensock/internal/sys/xen"
)

// The command's work in real domains is tested with package grant's guests.

func TestChooseDomains(t *testing.T) {
	running := []xen.Guest{{Name: "Domain-0"}, {ID: 3, Name: "7"}, {ID: 7, Name: "vm1"}, {ID: 9, Name: "12"}}
	for words, want := range map[string][]xen.Guest{
		"":      running,
		"vm1 3": {running[2], running[1]},
		"7":     {running[2]},
		"12":    {running[3]},
	} {
		if got, err := chooseDomains(running, strings.Fields(words)); err != nil || !slices.Equal(got, want) {
			t.Errorf("%q: got %v, %v, want %v", words, got, err, want)
		}
	}
	if got, err := chooseDomains(running, []string{"vm1", "vm9"}); got != nil || err == nil || !strings.Contains(err.Error(), `"vm9"`) {
		t.Errorf("with a domain that is not running: %v, %v", got, err)
	}
}

func TestHostIDRefusals(t *testing.T) {
	refusals := map[string]string{"--set=": "is no host ID", "--set=a b": "is no host ID", "--set=" + strings.Repeat("a", 65): "is no host ID"}
	if !xen.Present() {
		refusals["--set=fine"] = "not a Xen domain"
	}
	for flag, phrase := range refusals {
		var stdout, stderr strings.Builder
		if status := run([]string{"xen", "host-id", flag}, &stdout, &stderr); status != 1 || !strings.Contains(stderr.String(), phrase) {
			t.Errorf("%s: status %d, %q, want %q", flag, status, &stderr, phrase)
		}
	}
}
