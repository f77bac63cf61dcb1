package btl

import (
	"net"
	"os"
	"testing"
	"time"

	. "github.com/xensock/xensock/internal/testkit"
)

func TestAJobOfOneMakesNoKeyFile(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	joinAll(t, Config{MCA: mca(""), Size: 1})
	if files := Must(os.ReadDir(home)); len(files) > 0 {
		t.Errorf("a job that needs no file made %v", files)
	}
}

// A mislabelledListener is on loopback, and claims another address.
type mislabelledListener struct {
	net.Listener
	addr net.Addr
}

func (l mislabelledListener) Addr() net.Addr { return l.addr }

func TestWithNoKeyRanksMeetOnlyOnLoopback(t *testing.T) {
	t.Setenv("HOME", "")
	all := configs("", "")
	all[0].Key, all[1].Key = "", ""
	ranks := joinAll(t, all...)
	Check(t, talk(bounded(t), ranks[0], ranks[1], 1))

	at := func(addr net.Addr) net.Listener {
		return mislabelledListener{Must(net.Listen("tcp", "127.0.0.1:0")), addr}
	}
	// Should the check fail, if_include keeps these off the network.
	for where, cfg := range map[string]Config{
		"::":        {Listener: at(&net.TCPAddr{IP: net.IPv6unspecified, Port: 7000})},
		"@socket":   {Listener: at(&net.UnixAddr{Name: "@socket"})},
		"192.0.2.1": {Rendezvous: "192.0.2.1:7000"},
		"192.0.2.2": {Rendezvous: "192.0.2.2:7000", Rank: 1},
	} {
		cfg.MCA, cfg.Size = mca(""), 2
		_, err := Join(within(t, time.Second), cfg)
		expect(t, err, nil, "only on loopback, and not at "+where+":", `HOME is ""`, "OMPI_MCA_btl_xensock_key")
	}
}
