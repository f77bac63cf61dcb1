package measure

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"net"
	"net/netip"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/xsbench/samefloor"
)

func TestParseSizes(t *testing.T) {
	for text, want := range map[string][]int{
		"64":            {64},
		"1k,8, 8,2KiB":  {8, 1024, 2048},
		"8,64, ":        {8, 64},
		"1 - 16: 4":     {1, 4, 16},
		"1-8":           {1, 2, 4, 8},
		"3,1k-20k:4":    {3, 1024, 4096, 16384, 20480},
		"64M-64M":       {MaxSize},
		"1-64M:8388608": {1, 8 << 20, MaxSize},
	} {
		if got, err := ParseSizes(text); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s gave %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "0", "-1", ",", "8,,64", "1,024", "8,4,096", "65M", "8-", "8-4", "0-8", "1-8:1", "1-8:", "8:2", "1-2-4", "1.5k", "2-8:9223372036854775807",
		"1-64M,3-64M,5-64M,7-64M,9-64M,11-64M,13-64M,15-64M,17-64M,19-64M,21-64M,23-64M"} {
		if got, err := ParseSizes(text); err == nil {
			t.Errorf("%q gave %v", text, got)
		}
	}
}

func TestPercentilesNeedEnoughSamples(t *testing.T) {
	for count, want := range map[int][3]float64{1: {1}, 999: {500}, 1000: {500, 990}, 9999: {5000, 9900}, 10000: {5000, 9900, 9990}} {
		var h, other histogram
		for i := range count {
			[]*histogram{&h, &other}[i%2].add(float64(i + 1))
		}
		h.merge(other)
		for i, got := range []float64{h.median(), h.tail(100), h.tail(1000)} {
			if math.Abs(got-want[i]) > want[i]/2000 {
				t.Errorf("of 1 to %d: got %v, want %v", count, got, want[i])
			}
		}
	}
}

func TestASlowClockIsSpreadOverABatch(t *testing.T) {
	if got := batchFor(400, 30); got != 1 {
		t.Errorf("a quick clock gave batches of %d", got)
	}
	for _, clock := range []time.Duration{101, 2 * time.Microsecond, 4 * time.Millisecond} {
		if got := batchFor(400, clock); time.Duration(got)*400 < clockShare*clock {
			t.Errorf("a clock of %v gave batches of %d", clock, got)
		}
	}
}

func TestRatiosComeFromOneFloor(t *testing.T) {
	s := series{size: 8, cells: []cell{{contender: Xensock}, {contender: TCP}}}
	add := func(bursts, contender int, floor, ns float64) {
		for range bursts {
			s.bursts = append(s.bursts, samefloor.Sample{Contender: contender, Before: floor, Time: ns, After: floor})
			s.cells[contender].times.add(ns)
			s.floor.add(floor)
		}
	}
	expect := func(want [4]float64) {
		t.Helper()
		rows := s.rows(Latency)
		if got := [4]float64{rows[1].Ratio, rows[1].RatioFloor, rows[2].Ratio, rows[2].RatioFloor}; got != want {
			t.Errorf("got %v, want %v", got, want)
		}
	}
	add(41, 0, 256, 512)
	add(20, 1, 64, 8192)
	expect([4]float64{16, 0, 0.5, 0})
	add(20, 0, 64, 256)
	expect([4]float64{32, 64, 0.25, 64})
}

// A pipe is a link that can tamper with what it receives, or delay it.
type pipe struct {
	socket
	tamper func(message []byte)
	route  Route
}

func (p *pipe) Route() Route { return p.route }

func (p *pipe) Recv(message []byte) error {
	err := p.socket.Recv(message)
	if p.tamper != nil {
		p.tamper(message)
	}
	return err
}

type testEnd struct {
	End
	*pipe
}

func ends() (leader, follower *testEnd) {
	a, b := net.Pipe()
	end := func(conn net.Conn) *testEnd {
		p := &pipe{socket: socket{Conn: conn, run: context.Background()}}
		return &testEnd{End{Link: p, Backend: grant.OpenLocal, Addrs: addrs("127.0.0.1:0")}, p}
	}
	return end(a), end(b)
}

func addrs(texts ...string) func() ([]netip.AddrPort, error) {
	return func() (all []netip.AddrPort, _ error) {
		for _, text := range texts {
			all = append(all, netip.MustParseAddrPort(text))
		}
		return all, nil
	}
}

func run(t *testing.T, leader, follower *testEnd, plan Plan) (r Result, leadErr, followErr error) {
	followed := make(chan error)
	go func() {
		err := Follow(t.Context(), follower.End)
		follower.Close()
		followed <- err
	}()
	plan.Window, plan.Time = 4, time.Millisecond
	r, leadErr = Lead(t.Context(), leader.End, plan, func(float64) {})
	leader.Close()
	return r, leadErr, <-followed
}

func succeed(t *testing.T, leader, follower *testEnd, plan Plan) Result {
	t.Helper()
	r, leadErr, followErr := run(t, leader, follower, plan)
	if err := errors.Join(leadErr, followErr); err != nil {
		t.Fatal(err)
	}
	return r
}

// size is longer than any note, and ends in part of a word.
const size = 1003

func TestVerifyCatchesCorruption(t *testing.T) {
	var previous []byte
	for name, tamper := range map[string]func(m []byte){
		"the first bit": func(m []byte) { m[0] ^= 1 },
		"the last bit":  func(m []byte) { m[size-1] ^= 0x80 },
		"moved words":   func(m []byte) { copy(m[512:], m[256:264]) },
		"a stale one":   func(m []byte) { copy(m, previous) },
	} {
		for _, c := range []struct {
			test     Test
			atLeader bool
		}{{Latency, true}, {Latency, false}, {Bandwidth, false}} {
			leader, follower := ends()
			victim, seen := follower, 0
			if c.atLeader {
				victim = leader
			}
			victim.tamper = func(m []byte) {
				if len(m) != size {
					return
				}
				seen++
				if seen == 5 {
					tamper(m)
				}
				previous = slices.Clone(m)
			}
			_, leadErr, followErr := run(t, leader, follower, Plan{Test: c.test, Sizes: []int{size}, Verify: true})
			if leadErr == nil || followErr == nil || !strings.Contains(leadErr.Error(), "corrupted on its way over xensock") {
				t.Errorf("%s, %+v: the leader got %v, and the follower %v", name, c, leadErr, followErr)
			}
		}
	}
}

func TestTimesAreForOneMessageOneWay(t *testing.T) {
	const delay = 8 * time.Millisecond
	// Only the way there is slow, so a ping-pong takes half as long one way.
	for test, least := range map[Test]time.Duration{Latency: delay / 2, Bandwidth: delay} {
		synctest.Test(t, func(t *testing.T) {
			defer func(real func() time.Duration) { now = real }(now)
			start, readings := time.Now(), time.Duration(0)
			now = func() time.Duration { readings++; return time.Since(start) + readings }
			leader, follower := ends()
			follower.tamper = func(m []byte) {
				if len(m) == size {
					time.Sleep(delay)
				}
			}
			row := succeed(t, leader, follower, Plan{Test: test, Sizes: []int{size}}).Rows[0]
			if math.Abs(row.Median/float64(least)-1) > 0.001 || row.Samples < minRounds {
				t.Errorf("%s: got %+v, want %v", test, row, least)
			}
		})
	}
}

func TestThePathIsThatOfEachSize(t *testing.T) {
	leader, follower := ends()
	flip := false
	leader.tamper = func(m []byte) {
		flip = flip != (len(m) == size+1)
		if len(m) == size || len(m) == size+1 && flip {
			leader.route.TCP++
		} else {
			leader.route.Shared += uint64(len(m) / size)
		}
	}
	var got []Path
	for _, row := range succeed(t, leader, follower, Plan{Test: Latency, Sizes: []int{size, size + 1, size + 2}}).Rows {
		got = append(got, row.Path)
	}
	if want := []Path{OverTCP, OverBoth, OverShared}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestContendersThatCannotRunAreLeftOut(t *testing.T) {
	leader, follower := ends()
	follower.Addrs = func() ([]netip.AddrPort, error) { return nil, errors.New("no network") }
	leader.Backend = func() (grant.Backend, error) { return nil, errors.New("no pages") }
	r := succeed(t, leader, follower, Plan{Test: Rate, Sizes: []int{8}, Compare: true, Verify: true})
	want := []LeftOut{{TCP, "on " + r.Ends[1].Host + ": no network"}, {Floor, "no pages"}}
	if !reflect.DeepEqual(r.LeftOut, want) || len(r.Rows) != 2 || r.Rows[1].Contender != Unix {
		t.Errorf("got %+v", r)
	}
}

func TestTCPGetsPastABusyPortAndAStranger(t *testing.T) {
	busy, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer busy.Close()
	leader, follower := ends()
	follower.Addrs = addrs(busy.Addr().String(), "127.0.0.1:0")
	strangers := 0
	leader.tamper = func(message []byte) {
		var i invitation
		if json.Unmarshal(message, &i) != nil || !strings.HasPrefix(i.Addr, "127.") {
			return
		}
		if stranger, err := net.Dial("tcp", i.Addr); err == nil {
			_, _ = stranger.Write([]byte("GET / HTTP/1.0\r\n\r\n"))
			stranger.Close()
			strangers++
		}
	}
	if r := succeed(t, leader, follower, Plan{Test: Latency, Sizes: []int{8}, Compare: true, Verify: true}); len(r.Rows) != 4 || strangers != 1 {
		t.Errorf("got %+v", r)
	}
}

func TestFollowerRefusesNonsense(t *testing.T) {
	greeting := hello{Version: version}
	for want, notes := range map[string][]any{
		"same release":   {hello{Version: version + 1}},
		"is not xsbench": {"hello"},
		"a note of":      {strings.Repeat("x", maxControlSize)},
		"was not set up": {greeting, order{Contender: TCP}},
		"out of range":   {greeting, order{Contender: Xensock, Burst: burst{step{MaxSize + 1, 1, 1}, 0, 1, 1}}},
		"too much":       {greeting, order{Workload: &Workload{Size: MaxRequestSize, Callers: MaxCallers}}},
	} {
		leader, follower := ends()
		go func() {
			s := session{End: leader.End}
			for _, message := range notes {
				_ = errors.Join(s.sendControl(message), s.recvControl(new(hello)))
			}
		}()
		if err := Follow(t.Context(), follower.End); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		follower.Close()
	}
}

func TestFloorOnOneCoreAndWithoutAPeer(t *testing.T) {
	var allowed, one unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		t.Fatal(err)
	}
	for cpu := 0; one.Count() == 0; cpu++ {
		if allowed.IsSet(cpu) {
			one.Set(cpu)
		}
	}
	errs := make(chan error)
	onOneCore := func(work func() error) {
		runtime.LockOSThread() // the thread ends with the goroutine
		errs <- errors.Join(unix.SchedSetaffinity(0, &one), work())
	}
	var flags [2]atomic.Uint64
	leader, follower := &floor{own: &flags[0], peer: &flags[1]}, &floor{own: &flags[1], peer: &flags[0]}
	lead := func(ctx context.Context) error { _, _, err := leader.lead(ctx, 0); return err }
	go onOneCore(func() error { return lead(t.Context()) })
	go onOneCore(func() error { return follower.follow(t.Context()) })
	if err := errors.Join(<-errs, <-errs); err != nil {
		t.Fatal(err)
	}

	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if err := lead(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("alone, the leader got %v", err)
	}
}
