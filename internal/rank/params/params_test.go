package params

import (
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/xensock/xensock/grant"
	. "github.com/xensock/xensock/internal/testkit"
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
	s, err := Parse(values(text))
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestGoodValues(t *testing.T) {
	for text, change := range map[string]func(*Settings){
		"ring_size=":               func(*Settings) {},
		"ring_size=64k":            func(s *Settings) { s.RingSize = 65536 },
		"eager_limit= 64K ":        func(s *Settings) { s.EagerLimit = 65536 },
		"rndv_eager_limit=1k":      func(s *Settings) { s.RndvEagerLimit, s.RndvEagerLimitOnTCP = 1024, 1024 },
		"max_send_size=64KiB":      func(s *Settings) { s.MaxSendSize, s.MaxSendSizeOnTCP = 65536, 65536 },
		"backends=Region, local":   func(s *Settings) { s.Backends = []grant.Kind{grant.Local, grant.Region} },
		"backends=none":            func(s *Settings) { s.Backends = nil },
		"flags=7":                  func(s *Settings) { s.Put, s.Get = true, true },
		"get_limit=4k":             func(s *Settings) { s.GetLimit = 4096 },
		"put_limit=4k":             func(s *Settings) { s.PutLimit, s.PipelineFragSize = 4096, 4096 },
		"min_rdma_pipeline_size=0": func(s *Settings) { s.MinPipelineSize = s.EagerLimit + s.PipelineSendLength },
		"min_rdma_size=":           func(*Settings) {},
		"flags=SEND,get":           func(s *Settings) { s.Get = true },
		"peer_timeout=1.5":         func(s *Settings) { s.PeerTimeout = 1500 * time.Millisecond },
		"peer_timeout=5m":          func(s *Settings) { s.PeerTimeout = 5 * time.Minute },
		"peer_timeout=0":           func(s *Settings) { s.PeerTimeout = 0 },
		"report=yes;require_shm=":  func(s *Settings) { s.Report = true },
	} {
		want := settings(t, "region=")
		change(&want)
		if !reflect.DeepEqual(settings(t, text), want) {
			t.Errorf("%s: got %+v", text, settings(t, text))
		}
	}
}

func TestValuesAsPeopleTypeThem(t *testing.T) {
	t.Setenv("HOME", "/home/ada")
	for clean, spellings := range map[string][]string{
		"ring_size=64k":               {`"64k"`, "'64 KiB'\r", "64Ki", "065536"},
		"report=1":                    {"on", "YES", `"true"`},
		"sleep=0":                     {"Off", "no\r"},
		"peer_timeout=300":            {"5 min", "5M", "300 seconds", "0300"},
		"backends=local,xen":          {"Local, XEN,", "local\txen", `"local,xen"`},
		"if_include=eth0,eth1":        {"eth0, eth1,", `"eth0 eth1"`},
		"btl_tcp_if_include=eth0,ib0": {"eth0, ib0\r"},
		"port_min=2000":               {"02000", " 2000 "},
		"max_send_size=auto":          {"AUTO", `""`},
		"host_id=Rack4":               {`"Rack4"`, "Rack4\r"},
		"region=/home/ada/region":     {"~/region", `"~/region"`},
	} {
		name, _, _ := strings.Cut(clean, "=")
		for _, value := range spellings {
			if got := settings(t, name+"="+value); !reflect.DeepEqual(got, settings(t, clean)) {
				t.Errorf("%q is not %s: got %+v", value, clean, got)
			}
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
		"if_exclude=10.0.0.010":       "192.168.0.0/16",
		"if_exclude=docker*":          `"docker*" is not`,
		"if_include=eth0 # not eth1":  `"#" is not`,
		"if_include=lo;if_exclude=lo": "only one",
		"require_shm=1;backends=none": "change one",
		"ringsize=4k":                 "ring_size",
	} {
		name, _, _ := strings.Cut(text, "=")
		if _, err := Parse(values(text)); err == nil || !strings.Contains(err.Error(), Prefix+name) || !strings.Contains(err.Error(), cure) {
			t.Errorf("%s: got %v, want the name and %q", text, err, cure)
		}
	}
}

func TestEveryParameterIsInTheDocs(t *testing.T) {
	docs, err := os.ReadFile("../../../docs/mpi/parameters.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, p := range Table {
		row := "| `" + p.Name + "` | `" + p.Default + "` |"
		if !strings.Contains(string(docs), strings.Replace(row, " `` ", " ", 1)) {
			t.Errorf("no row that starts %s", row)
		}
		if former, ok := formerNames[p.Name]; ok && !strings.Contains(string(docs), "Formerly `"+former+"`") {
			t.Errorf("the docs lack the former name %s", former)
		}
	}
}

func TestGoOnlyParametersAreInTheDocs(t *testing.T) {
	docs := string(Must(os.ReadFile("../../../docs/mpi/parameters.md")))
	for _, name := range []string{Rendezvous, Key} {
		if !strings.Contains(docs, "| `"+name+"` |") {
			t.Errorf("no row for %s", name)
		}
	}
}
