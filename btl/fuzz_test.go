package btl

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/internal/messaging"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/fuzzkit"
	"github.com/xensock/xensock/modex"
	"github.com/xensock/xensock/ringbuf"
)

// Each input is tried as the value of every parameter. Nothing is opened.
func FuzzValues(f *testing.F) {
	names := []string{"btl"}
	for _, p := range Parameters() {
		names = append(names, Prefix+p.Name)
	}
	fuzzkit.Fuzz(f, func(t *testing.T, value string) {
		value = value[:min(len(value), 300)]
		for _, name := range names {
			o, err := Config{MCA: MCA{name: value}}.options(nil)
			if err != nil {
				if !strings.HasPrefix(err.Error(), name) {
					t.Errorf("%s is not named in %q", name, err)
				}
				continue
			}
			sizes := []int{o.EagerLimit, o.MaxSendSize, o.MaxSendSizeOnTCP, o.PutLimit, o.GetLimit, o.PipelineFragSize}
			if slices.Min(sizes) < 128 || slices.Max(sizes[:3]) > link.MaxMessage || ringbuf.CheckSize(o.RingSize) != nil || o.RegionShare < 0 ||
				o.PortMin > 65535 || o.PeerTimeout != 0 && o.PeerTimeout < time.Second || len(o.selection) == 0 || len(o.HostID) > 255 {
				t.Errorf("%s gives %+v", name, o)
			}
		}
	}, "64k", "120", "1.5m", "yes", "send,put", "local,region", "^tcp,self", "eth0,192.0.2.0/24")
}

func FuzzCards(f *testing.F) {
	cardOf := func(rank uint32) []byte {
		record := Must(modex.Record{Process: modex.Process{Rank: rank}, Host: "vm", Kernel: modex.ID{1}}.Pack())
		return Must(json.Marshal(card{Record: record, Versions: []int{messaging.Version}, Modules: selection{ModuleXensock, ModuleTCP}, Exclusivity: 1000}))
	}
	fuzzkit.Fuzz(f, func(t *testing.T, theirs []byte) {
		members, err := readCards([][]byte{cardOf(0), theirs}, 0)
		if err != nil {
			if !strings.Contains(err.Error(), "the card of rank 1") {
				t.Error(err)
			}
			return
		}
		r := &Rank{members: members}
		own, peer := r.members[0], r.members[1]
		back, _ := peer.choose(own)
		if peer.module == "" && !errors.Is(Second(r.link(1)), ErrUnreachable) || peer.module != "" && (peer.module != back || peer.module == ModuleSelf) {
			t.Errorf("%q one way, and %q the other", peer.module, back)
		}
	}, cardOf(1))
}
