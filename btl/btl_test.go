package btl

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/link"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/modex"
)

// values reads "name=value;name=value".
func values(text string) map[string]string {
	all := map[string]string{}
	for pair := range strings.SplitSeq(text, ";") {
		name, value, _ := strings.Cut(pair, "=")
		all[name] = value
	}
	return all
}

func TestTwoRanks(t *testing.T) {
	region := filepath.Join(t.TempDir(), "region")
	if _, err := grant.CreateRegion(region, 1<<20, 0o600); err != nil {
		t.Fatal(err)
	}
	for backends, want := range map[string]struct {
		module Module
		report string
	}{
		"region": {SharedMemory, "domains=1,1 path=shm ring=16384 shm_sent=5 shm_received=0 tcp_sent=0 tcp_received=0 why="},
		"none":   {Anywhere, "domains=none,none path=tcp ring=0 shm_sent=0 shm_received=0 tcp_sent=5 tcp_received=0 why="},
	} {
		var ranks [2]*Component
		var records [2]modex.Record
		var logs [2]strings.Builder
		for i := range ranks {
			var err error
			s := Must(ParseSettings(values("if_include=lo;report=1;backends=" + backends + ";region=" + region)))
			if ranks[i], err = Open(modex.Process{Rank: uint32(i)}, s, &logs[i]); err != nil {
				t.Fatal(err)
			}
			if records[i], err = modex.Unpack(ranks[i].Record(), "self"); err != nil {
				t.Fatal(err)
			}
		}
		if records[0].Secret == records[1].Secret || records[0].Addrs[0] == records[1].Addrs[0] {
			t.Errorf("two ranks of one guest share a record: %+v", records)
		}
		if got := ranks[0].Module(records[1]); got != want.module {
			t.Errorf("%s: module %d", backends, got)
		}
		if err := ranks[0].inner.Node.Peer(records[1]).Send(t.Context(), &link.Outgoing{Body: []byte("hello")}); err != nil {
			t.Error(err)
		}
		for _, rank := range ranks {
			if err := rank.Close(t.Context()); err != nil {
				t.Error(err)
			}
		}
		if !strings.Contains(logs[0].String(), want.report) {
			t.Errorf("%s: report %q", backends, &logs[0])
		}
	}
}
