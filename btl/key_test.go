package btl

import (
	"net"
	"os"
	"testing"
	"time"

	"github.com/xensock/xensock/internal/rank/launch"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/modex"
)

func TestWhichKeyAJobGets(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	launched := launch.Job{Key: "mpirun's"}
	if key := Must(options{key: "the user's"}.jobKey(launched)); key.secret != "the user's" || key.grace != 0 {
		t.Errorf("got %+v", key)
	}
	if key := Must(options{}.jobKey(launched)); key.secret != launched.Key || key.grace != 0 {
		t.Errorf("got %+v", key)
	}
	joinAll(t, Config{MCA: mca(""), Size: 1})
	if files := Must(os.ReadDir(home)); len(files) > 0 {
		t.Errorf("jobs that need no file made %v", files)
	}
	key := Must(options{}.jobKey(launch.Job{OneHost: true}))
	if key.secret+"\n" != string(Must(os.ReadFile(home+"/.xensock.key"))) || key.grace != 0 {
		t.Errorf("got %+v", key)
	}
}

// Nothing ends rank 0 when another rank fails, under srun or with no launcher.
func TestRankZeroSoonLearnsThatHomesDiffer(t *testing.T) {
	listener := Must(net.Listen("tcp", "127.0.0.1:0"))
	o := Must(Config{MCA: mca(""), Rendezvous: listener.Addr().String()}.options(nil))
	zero := launch.Job{Size: 2}
	t.Setenv("HOME", t.TempDir())
	key := Must(o.jobKey(zero))
	key.grace /= 1000

	t.Setenv("HOME", t.TempDir())
	served := make(chan error, 1)
	go func() { served <- Second(o.meetWith(bounded(t), key, zero, listener, []byte("card"))) }()
	_, err := o.meet(bounded(t), launch.Job{Rank: 1, Size: 2}, nil, []byte("card"))
	expect(t, err, modex.ErrKey, os.Getenv("HOME")+"/.xensock.key", "scp -p", "OMPI_MCA_btl_xensock_key")
	expect(t, <-served, modex.ErrKey, "rank 1 is missing")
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
