package btl

import (
	"context"
	"flag"
	"fmt"
	"net"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/xensock/xensock/grant"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/modex"
)

func TestSelection(t *testing.T) {
	for text, want := range map[string]string{
		"": "xensock,tcp,self", "self, xensock": "xensock,self", "^tcp": "xensock,self", "^xensock,self": "tcp",
		"^openib,nosuch": "xensock,tcp,self", "self,vader,tcp": "tcp,self", "^TCP": "xensock,self", `"XenSock, self,"`: "xensock,self",
	} {
		if got, err := parseSelection(text); err != nil || got.String() != want {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
	for text, cure := range map[string]string{"xensok,self": "no module \"xensok\"", "self,^tcp": "at the start", "vader": "xensock,self", "^xensock,tcp,self": "no module"} {
		_, err := parseSelection(text)
		expect(t, err, nil, cure)
	}
}

func TestSettingsComeFromFlagsOverTheEnvironment(t *testing.T) {
	var m MCA
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	flags.Var(&m, "set", "")
	rest := Must(m.Cut(strings.Fields("-mca btl ^tcp --set btl_xensock_key=a=b --mca btl_xensock_report=1 x -- --mca")))
	Check(t, flags.Parse(rest))
	if !slices.Equal(flags.Args(), []string{"x", "--", "--mca"}) || m.String() != "btl=^tcp btl_xensock_report=1" {
		t.Errorf("got %v and %q", m, flags.Args())
	}
	o := Must(Config{MCA: m}.options([]string{"OMPI_MCA_btl=tcp", "OMPI_MCA_btl_xensock_ring_size=8k", "OMPI_MCA_btl_tcp_links=2", "OMPI_MCA_pml=ob1", "btl_xensock_x=1"}))
	if o.selection.String() != "xensock,self" || o.RingSize != 8<<10 || o.Key != "a=b" || !o.Report {
		t.Errorf("got %+v", o)
	}

	_, err := m.Cut([]string{"--mca", "btl"})
	expect(t, err, nil, "a name and a value")
	_, err = Config{}.options([]string{"OMPI_MCA_btl_xensock_ringsize=8k"})
	expect(t, err, nil, "btl_xensock_ringsize: no such parameter", "ring_size", "rendezvous")
	_, err = Config{MCA: MCA{"blt": "tcp"}}.options(nil)
	expect(t, err, nil, "blt: no such parameter")
	_, err = Config{MCA: mca("btl=tcp;require_shm=1")}.options(nil)
	expect(t, err, nil, "require_shm", "leaves out xensock")
}

func TestAKeyFromAFileLosesWhatTheEditorAdded(t *testing.T) {
	o := Must(Config{}.options([]string{"OMPI_MCA_btl_xensock_key=\ufeffq0mJ3v1Zr8yXw5TnB7kLdA==\r"}))
	if o.Key != "q0mJ3v1Zr8yXw5TnB7kLdA==" {
		t.Errorf("got %q", o.Key)
	}
}

func TestBothEndsChooseOneModule(t *testing.T) {
	for _, c := range []struct {
		a, b   string
		module ModuleName
		path   Path
		why    string
	}{
		{"", "", ModuleXensock, PathShared, "local back end"},
		{"btl=xensock", "", ModuleXensock, PathShared, "local back end"},
		{"btl=^tcp;backends=none", "backends=none", ModuleXensock, PathTCP, "backends"},
		{"backends=none", "", ModuleTCP, PathTCP, "in common"},
		{"btl=tcp,self", "", ModuleTCP, PathTCP, "btl allows"},
		{"exclusivity=10", "", ModuleTCP, PathTCP, "exclusivity"},
		{"exclusivity=10", "require_shm=1", ModuleXensock, PathShared, "local back end"},
		{"btl=tcp,self", "btl=xensock,self", "", PathNone, "give both"},
		{"btl=tcp,self", "require_shm=1", "", PathNone, "require_shm"},
	} {
		t.Run(c.a+" and "+c.b, func(t *testing.T) {
			ranks, ctx := joinAll(t, configs(c.a, c.b)...), bounded(t)
			if c.module != "" {
				Check(t, talk(ctx, ranks[0], ranks[1], 1, 100000))
			}
			for rank, r := range ranks {
				peer := 1 - rank
				if p := r.Peers()[peer]; p.Module != c.module || !strings.Contains(p.Why, c.why) {
					t.Errorf("rank %d: %+v", rank, p)
				}
				expectPath(t, r, peer, c.path)
				if c.module == "" {
					for _, err := range []error{sendAll(ctx, r, peer, 1), recvAll(ctx, r, peer, 1), recvAll(ctx, r, Any, 1)} {
						expect(t, err, ErrUnreachable, fmt.Sprint("rank ", peer), c.why)
					}
				}
			}
		})
	}
}

func TestXenGuestsTryForSharedMemory(t *testing.T) {
	a := member{card: card{Versions: []int{1}, Modules: Must(parseSelection("")), Exclusivity: 65535, Xen: true}}
	b := a
	b.record.Process = modex.Process{Rank: 1}
	if module, why := a.choose(b); module != ModuleXensock {
		t.Errorf("got %q: %s", module, why)
	}
	b.Versions = []int{2}
	if module, why := a.choose(b); module != "" || !strings.Contains(why, "same xensock release") {
		t.Errorf("another version: got %q: %s", module, why)
	}
}

func TestTheTCPModuleOffersNoPages(t *testing.T) {
	region := newRegion(t)
	a, b := pair(t, "exclusivity=10;backends=region;region="+region)
	space := func() grant.Space { return Must(grant.InspectRegion(region)).Space }
	before := space()
	Check(t, talk(bounded(t), a, b, 1, 100000))
	if space() != before {
		t.Errorf("the region had %+v, and has %+v", before, space())
	}
	expectPath(t, a, 1, PathTCP)
	a, _ = pair(t, "btl=tcp,self")
	if c := a.component; c.Self.Kernel != (modex.ID{}) || len(c.Self.Regions) > 0 || c.HasXen {
		t.Error("a back end is open")
	}
}

func TestWithoutSelf(t *testing.T) {
	a, b := pair(t, "btl=xensock")
	expect(t, sendAll(bounded(t), a, 0, 1), ErrUnreachable, "add self")
	Check(t, sendAll(bounded(t), b, 0, 1), recvAll(bounded(t), a, Any, 1))
}

func TestReportNamesOnlyThePeersThatWereUsed(t *testing.T) {
	var log strings.Builder
	all := configs("report=1;flags=7", "", "")
	all[0].Log = &log
	ranks, ctx := joinAll(t, all...), bounded(t)
	Check(t, talk(ctx, ranks[0], ranks[2], 100), ranks[0].Close(ctx))
	if text := log.String(); strings.Count(text, "\n") != 1 || !strings.Contains(text, "peer rank 2 on ") || !strings.Contains(text, "path=shm") {
		t.Errorf("the report is %q", text)
	}
	if peers := ranks[0].Peers(); peers[1].Path != PathNone || peers[1].Module != ModuleXensock || peers[2].Shared.Sent < 100 {
		t.Errorf("got %+v", peers)
	}
}

func TestJoinSaysWhatIsWrong(t *testing.T) {
	for cure, cfg := range map[string]Config{
		"neither mpirun nor srun": {},
		"no rendezvous address":   {Rank: 1, Size: 2},
		"no rank 2":               {Rank: 2, Size: 2, Rendezvous: "127.0.0.1:1"},
		"no port from 1":          {Size: 2, Rendezvous: ":0"},
		"rank 0 is missing":       {Rank: 1, Size: 2, Rendezvous: "localhost:1"},
		"ranks 1, 2 are missing":  {Size: 3, Listener: Must(net.Listen("tcp", "127.0.0.1:0"))},
	} {
		cfg.MCA, cfg.Key = mca(""), "test"
		_, err := Join(within(t, 100*time.Millisecond), cfg)
		expect(t, err, nil, cure)
	}
	all := configs("peer_timeout=1", "")
	_, err := Join(context.Background(), all[0])
	expect(t, err, context.DeadlineExceeded, "rank 1 is missing", "peer_timeout")
}

func TestAnExchangeTakesThePlaceOfTheRendezvous(t *testing.T) {
	inbox := [2]chan []byte{make(chan []byte, 1), make(chan []byte, 1)}
	config := func(rank int) Config {
		exchange := func(_ context.Context, card []byte) ([][]byte, error) {
			inbox[1-rank] <- card
			cards := make([][]byte, 2)
			cards[rank], cards[1-rank] = card, <-inbox[rank]
			return cards, nil
		}
		return Config{MCA: mca(""), Rank: rank, Size: 2, Exchange: exchange}
	}
	ranks := joinAll(t, config(0), config(1))
	Check(t, talk(bounded(t), ranks[0], ranks[1], 1, 5000))

	_, err := Join(bounded(t), config(2))
	expect(t, err, nil, "no rank 2")
	lonely := config(0)
	lonely.Exchange = func(_ context.Context, card []byte) ([][]byte, error) { return [][]byte{card}, nil }
	_, err = Join(bounded(t), lonely)
	expect(t, err, nil, "1 cards for 2 ranks")
}

// An exhaustedListener fails as it would with no file descriptor to spare.
type exhaustedListener struct {
	net.Listener
	cause error
}

func (l exhaustedListener) Accept() (net.Conn, error) { return nil, l.cause }

func TestJoinOutOfDescriptorsNamesTheLimit(t *testing.T) {
	for cause, cure := range map[error]string{syscall.EMFILE: "ulimit -n", syscall.ENFILE: "fs.file-max"} {
		cfg := configs("", "")[0]
		cfg.Listener = exhaustedListener{cfg.Listener, cause}
		ctx := within(t, 10*time.Second)
		_, err := Join(ctx, cfg)
		expect(t, err, cause, cure)
		if ctx.Err() != nil {
			t.Errorf("it waited for its deadline, and then said %q", err)
		}
	}
}

// Their ranks cannot tell two such jobs apart, so the second must not begin to meet.
func TestAJobWithoutANameHasOnePort(t *testing.T) {
	first := Must(net.Listen("tcp", "127.0.0.1:0"))
	defer first.Close()
	ports := fmt.Sprint("port_range=8;port_min=", first.Addr().(*net.TCPAddr).Port-7)
	_, err := Join(within(t, time.Second), Config{MCA: mca(ports), Size: 2, Rendezvous: "127.0.0.1", Key: "test"})
	expect(t, err, nil, "free for the rendezvous", "name another")
}
