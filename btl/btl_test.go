package btl

import (
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/link"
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

func settings(t *testing.T, text string) Settings {
	t.Helper()
	s, err := ParseSettings(values(text))
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestGoodValues(t *testing.T) {
	for text, change := range map[string]func(*Settings){
		"ring_size=":               func(*Settings) {},
		"ring_size=64k":            func(s *Settings) { s.ringSize = 65536 },
		"eager_limit= 64K ":        func(s *Settings) { s.EagerLimit = 65536 },
		"max_send_size=64KiB":      func(s *Settings) { s.MaxSendSize, s.MaxSendSizeOnTCP = 65536, 65536 },
		"backends=Region, local":   func(s *Settings) { s.backends = []grant.Kind{grant.Local, grant.Region} },
		"backends=none":            func(s *Settings) { s.backends = nil },
		"flags=7":                  func(s *Settings) { s.Put, s.Get = true, true },
		"get_limit=4k":             func(s *Settings) { s.GetLimit = 4096 },
		"put_limit=4k":             func(s *Settings) { s.PutLimit, s.PipelineFragSize = 4096, 4096 },
		"min_rdma_pipeline_size=0": func(s *Settings) { s.MinPipelineSize = s.EagerLimit + s.PipelineSendLength },
		"min_rdma_size=":           func(*Settings) {},
		"flags=SEND,get":           func(s *Settings) { s.Get = true },
		"peer_timeout=1.5":         func(s *Settings) { s.peerTimeout = 1500 * time.Millisecond },
		"peer_timeout=5m":          func(s *Settings) { s.peerTimeout = 5 * time.Minute },
		"peer_timeout=0":           func(s *Settings) { s.peerTimeout = 0 },
		"report=yes;require_shm=":  func(s *Settings) { s.report = true },
	} {
		want := settings(t, "region=")
		change(&want)
		if !reflect.DeepEqual(settings(t, text), want) {
			t.Errorf("%s: got %+v", text, settings(t, text))
		}
	}
}

func TestBadValuesNameTheValidOnes(t *testing.T) {
	for text, cure := range map[string]string{
		"backends=shm":                "local, region",
		"backends=none,local":         "local, region",
		"backends=,":                  "local, region",
		"ring_size=100k":              "64k or 128k",
		"ring_size=1k":                "from 4 KiB to 16 MiB",
		"eager_limit=lots":            "64k, 64K or 64KiB",
		"eager_limit=56":              "from 128 B",
		"max_send_size=1G":            "to 16 MiB",
		"rndv_eager_limit=-1":         "64KiB",
		"flags=6":                     "1, 3, 5 or 7",
		"flags=send,fast":             "1, 3, 5 or 7",
		"put_limit=0":                 "from 128 B to 1 GiB",
		"min_rdma_size=1M":            "set rdma_pipeline_send_length",
		"max_rdma_size=1M":            "set rdma_pipeline_frag_size",
		"min_send_size=1k":            "set rndv_eager_limit",
		"exclusivity=high":            "from 0 to 4294967295",
		"port_min=70000":              "from 0 to 65535",
		"port_range=5":                "port_min",
		"peer_timeout=5ms":            "90s",
		"peer_timeout=-1":             "0 for no limit",
		"report=maybe":                "true",
		"if_include=10.0.0.0/99":      "192.168.0.0/16",
		"if_include=lo;if_exclude=lo": "only one",
		"require_shm=1;backends=none": "change one",
		"ringsize=4k":                 "ring_size",
	} {
		name, _, _ := strings.Cut(text, "=")
		if _, err := ParseSettings(values(text)); err == nil || !strings.Contains(err.Error(), Prefix+name) || !strings.Contains(err.Error(), cure) {
			t.Errorf("%s: got %v, want the name and %q", text, err, cure)
		}
	}
}

func TestEveryParameterIsInTheDocs(t *testing.T) {
	docs, err := os.ReadFile("../docs/mpi/parameters.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, p := range Parameters() {
		row := "| `" + p.Name + "` | `" + p.Default + "` |"
		if !strings.Contains(string(docs), strings.Replace(row, " `` ", " ", 1)) {
			t.Errorf("no row that starts %s", row)
		}
		if former, ok := formerNames[p.Name]; ok && !strings.Contains(string(docs), "Formerly `"+former+"`") {
			t.Errorf("the docs lack the former name %s", former)
		}
	}
}

func TestChoiceOfAddresses(t *testing.T) {
	ip := netip.MustParseAddr
	all := []address{{"lo", ip("127.0.0.1"), "lo"}, {"eth0", ip("198.51.100.1"), "eth0"}, {"eth0", ip("2001:db8::1"), ""}, {"docker0", ip("172.17.0.1"), "docker0"}}
	for text, want := range map[string][]int{
		"if_include=":                 {0, 1, 2, 3},
		"if_include=eth0":             {1, 2},
		"if_include=2001:db8::/32,lo": {0, 2},
		"if_include=172.17.0.1":       {3},
		"if_exclude=docker0,ib0":      {0, 1, 2},
		"if_exclude=0.0.0.0/0":        {2},
	} {
		got, err := settings(t, text).choose(all)
		if err != nil || !slices.EqualFunc(got, want, func(a netip.Addr, i int) bool { return a == all[i].ip }) {
			t.Errorf("%s: got %v, %v", text, got, err)
		}
	}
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
			s := settings(t, "if_include=lo;report=1;backends="+backends+";region="+region)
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
		if err := ranks[0].node().Link(records[1]).Send(t.Context(), &link.Outgoing{Body: []byte("hello")}); err != nil {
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
