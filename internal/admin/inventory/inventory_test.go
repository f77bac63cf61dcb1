package inventory

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/xensock/xensock/internal/shm/procstatus"
	. "github.com/xensock/xensock/internal/testkit"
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

func TestGuestsCannotFloodAScrape(t *testing.T) {
	var p Process
	for i := range maxPeerRows + 50 {
		p.Links = append(p.Links, procstatus.Row{Peer: fmt.Sprint(i), TCPSent: 1})
	}
	series, sums := map[string]int{}, map[string]float64{}
	for _, family := range Must(Survey{Processes: []Process{p}}.Gather()) {
		for _, m := range family.Metric {
			series[family.GetName()]++
			sums[family.GetName()] += m.GetCounter().GetValue()
		}
	}
	if series["xensock_peer_bytes_total"] != 4*maxPeerRows || sums["xensock_process_bytes_total"] != maxPeerRows+50 {
		t.Error(series, sums)
	}
}
