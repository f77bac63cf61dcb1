package socket

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"math/rand/v2"
	"net"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/link/rings"
	"github.com/xensock/xensock/internal/neighbour"
	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/shm/pool"
	"github.com/xensock/xensock/internal/socket/lane"
	"github.com/xensock/xensock/internal/sys/memmap"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/fuzzkit"
)

// A trial is a dialer's hub and a listener's. They have one connection that nothing may
// disturb, and others on links through which the test plays a bad peer to both.
type trial struct {
	dialer    *Hub
	listener  *Listener
	bystander [2]*Conn
}

// runTrial checks after each round that the bystander still has its lane, and in the end
// that nothing is left.
func runTrial(t *testing.T, rounds int, round func(*testing.T, *trial, *rand.Rand)) {
	descriptors := func() int { return len(Must(os.ReadDir("/proc/self/fd"))) }
	tcp := Must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	goroutinesBefore, descriptorsBefore := runtime.NumGoroutine(), descriptors()-1
	region := RegionFile(t, 32<<20)
	cfg := Config{
		Pool: pool.New(""), Backends: pool.Options{Kinds: []shm.Kind{shm.Region}, Region: region, KeepSlow: true},
		RingSize: 64 << 10, HandshakeTimeout: time.Minute,
	}
	tr := &trial{listener: Must(Must(Open(&cfg)).Listen(tcp, ListenConfig{Backlog: 10}))}
	cfg.HandshakeTimeout++ // for a hub of its own
	tr.dialer = Must(Open(&cfg))
	tr.bystander = tr.connect()
	tr.bystander[0].dialer.hurry()

	fuzzkit.Rounds(t, rounds, func(t *testing.T, random *rand.Rand) {
		round(t, tr, random)
		before := tr.bystander[1].Status().Shared
		Eventually(t, "the bystander uses shared memory", func() bool {
			Check(t, converse(tr.bystander, 100))
			after := tr.bystander[1].Status().Shared
			return after.Sent > before.Sent && after.Received > before.Received
		})
	})

	Check(t, tr.bystander[0].Close(), tr.bystander[1].Close(), tr.listener.Close())
	tr.dialer.Release()
	Eventually(t, "the hubs and their links have ended", func() bool {
		return !slices.ContainsFunc([]*Hub{tr.dialer, tr.listener.hub}, func(h *Hub) bool { return h.ctx.Err() == nil || len(h.links.all()) > 0 })
	})
	Eventually(t, "the pages are free", func() bool { s := Must(grant.InspectRegion(region)).Space; return s.Free == s.Total })
	Eventually(t, "the goroutines and descriptors are gone", func() bool {
		cfg.Pool.Close()
		return runtime.NumGoroutine() <= goroutinesBefore && descriptors() <= descriptorsBefore
	})
}

// connect returns the end that has dialled, and the one that has accepted.
func (tr *trial) connect() [2]*Conn {
	tr.dialer.retain()
	dial := tr.dialer.BeginDial()
	dialled := dial.Finish(Must(net.DialTCP("tcp", nil, tr.listener.tcp.Addr().(*net.TCPAddr))))
	dialled.Start(shm.NoDomain)
	return [2]*Conn{dialled, Must(tr.listener.Accept())}
}

var errOtherBytes = errors.New("other bytes have arrived")

// converse sends size bytes each way.
func converse(conns [2]*Conn, size int) error {
	sent := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	var steps []func() error
	for _, c := range conns {
		steps = append(steps, func() error { return Second(c.Write(sent)) }, func() error {
			got := make([]byte, size)
			if _, err := io.ReadFull(c, got); err != nil || bytes.Equal(got, sent) {
				return err
			}
			return errOtherBytes
		})
	}
	return Together(steps...)
}

// converseBriefly is for a connection of the bad peer's. It may stall, end, or carry nonsense,
// but its calls must return, with an error that TCP has.
func converseBriefly(t *testing.T, conns [2]*Conn, size int) (failed bool) {
	for _, c := range conns {
		Check(t, c.SetDeadline(time.Now().Add(50*time.Millisecond)))
	}
	all := converse(conns, size)
	if all == nil {
		return false
	}
	for _, err := range all.(interface{ Unwrap() []error }).Unwrap() {
		if !IsAny(err, errOtherBytes, io.EOF, io.ErrUnexpectedEOF, os.ErrDeadlineExceeded, syscall.ECONNRESET, syscall.EPIPE) {
			t.Error(err)
		}
	}
	return true
}

func unixPair() (ends [2]*net.UnixConn) {
	for i, fd := range Must(syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)) {
		file := os.NewFile(uintptr(fd), "link")
		ends[i] = Must(net.FileConn(file)).(*net.UnixConn)
		file.Close()
	}
	return ends
}

// relayedLink opens a link between the hubs, whose messages go through pass, one at a time.
// It returns the dialer's end, and a function that cuts the link.
func (tr *trial) relayedLink(pass func(m *message, to *wire)) (_ *link, cut func()) {
	near, far := unixPair(), unixPair()
	var wires [2]wire
	Must(0, wires[0].attach(near[1], 0))
	Must(0, wires[1].attach(far[1], 0))
	var turn sync.Mutex
	var relays sync.WaitGroup
	for i := range wires {
		from, to := &wires[i], &wires[1-i]
		relays.Go(func() {
			defer to.close()
			for m, err := from.receive(); err == nil; m, err = from.receive() {
				if m == nil {
					to.sendWake()
					continue
				}
				turn.Lock()
				pass(m, to)
				turn.Unlock()
			}
		})
	}
	uid := uint32(os.Geteuid())
	own := newCredentials()
	Must(0, tr.listener.hub.links.accept(&neighbour.Call{Conn: far[0], SameKernel: true, UID: uid}, own))
	links := &tr.dialer.links
	links.mu.Lock()
	defer links.mu.Unlock()
	links.initLocked()
	l := startLink(tr.dialer, &neighbour.Call{Conn: near[0], SameKernel: true, UID: uid}, true, own)
	links.open[l] = struct{}{}
	return l, func() {
		wires[0].close()
		wires[1].close()
		relays.Wait()
	}
}

func passOn(m *message, to *wire) { _ = to.send(m.Join, m.Step, m.Body) }

func anyOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// spoilValue changes one thing in decoded JSON, mostly without changing its type.
func spoilValue(random *rand.Rand, value any) any {
	if random.IntN(10) == 0 {
		return anyOf[any](random, nil, 1, "", []any{}, map[string]any{})
	}
	switch v := value.(type) {
	case map[string]any:
		if len(v) == 0 || random.IntN(3) == 0 {
			// These are left out of most messages.
			extra := map[string]any{"board": true, "spare": 1 + random.IntN(3), "fixed": true, "strict": true, "keyed": true, "refusal": "no", "untouched": true}
			key := anyOf(random, slices.Sorted(maps.Keys(extra))...)
			v[key] = extra[key]
		} else {
			key := anyOf(random, slices.Sorted(maps.Keys(v))...)
			v[key] = spoilValue(random, v[key])
		}
	case []any:
		if len(v) > 0 {
			v[0] = spoilValue(random, v[0])
		}
	case bool:
		return !v
	case json.Number:
		return anyOf(random, -1, 0, 1, 65, rings.MinSize, 1<<20, 1<<31, 1<<63-1)
	case string:
		if len(v) > 0 {
			at := random.IntN(len(v))
			return v[:at] + anyOf(random, "", "A", "1") + v[at+1:]
		}
	}
	return value
}

// spoilMessage sends something other than m.
func spoilMessage(random *rand.Rand, m *message, to *wire) {
	switch random.IntN(12) {
	case 0: // it is dropped
	case 1:
		for range anyOf(random, 2, 2, mostAhead+2) {
			passOn(m, to)
		}
	case 2:
		_ = to.send(m.Join, anyOf(random, stepClaim, stepAnswer, stepTerms, stepOffer, stepVerdict, stepRefusal, stepGrow, "other"), m.Body)
	case 3:
		_ = to.send(anyOf(random, 0, m.Join-1, m.Join+1, lane.MaxID+1), m.Step, m.Body)
	case 4:
		to.out.Load().write(anyOf(random, []byte{7}, []byte{ackByte, 1, 0, 0, 0, 0, 0, 0, 0}, []byte{messageByte, 0, 0}, []byte{messageByte, 0xff, 0xff}, make([]byte, 5000)))
		passOn(m, to)
	case 5:
		for id := range lane.ID(2 * maxClaims) {
			_ = to.send(id, anyOf(random, m.Step, stepGrow), m.Body)
		}
	default:
		var body any
		decoder := json.NewDecoder(bytes.NewReader(m.Body))
		decoder.UseNumber()
		Must(0, decoder.Decode(&body))
		_ = to.send(m.Join, m.Step, spoilValue(random, body))
	}
}

func TestBadMessagesEndOnlyTheirOwnConnections(t *testing.T) {
	var joined, refused atomic.Int32
	runTrial(t, 100, func(t *testing.T, tr *trial, random *rand.Rand) {
		// The first join has 11 messages, with the board, and each of the others 7.
		first, count := random.IntN(25), 0
		l, cut := tr.relayedLink(func(m *message, to *wire) {
			if count == first || count > first && random.IntN(8) == 0 {
				spoilMessage(random, m, to)
			} else {
				passOn(m, to)
			}
			count++
		})
		var joins sync.WaitGroup
		defer joins.Wait()
		defer cut()
		for i := range 3 {
			conns := tr.connect()
			defer conns[0].Close()
			defer conns[1].Close()
			Check(t, converse(conns, 10))
			done := make(chan struct{})
			joins.Go(func() {
				defer close(done)
				if l.claim(conns[0], claimOptions{}) == nil {
					joined.Add(1)
				} else {
					refused.Add(1)
				}
			})
			awaitFor(t.Context(), done, 50*time.Millisecond) // a join waits for ever for a message that was dropped
			converseBriefly(t, conns, 20000)
			if i == 1 { // so that the last join finds a spare lane
				Check(t, conns[0].Close(), conns[1].Close())
			}
		}
	})
	if joined.Load() == 0 || refused.Load() == 0 {
		t.Errorf("%d joins have succeeded, and %d failed", joined.Load(), refused.Load())
	}
}

// spoilWord overwrites a word in the pages of a lane's own end, or of its board. The caller holds the lane.
func spoilWord(random *rand.Rand, s *shortcut) {
	board := s.link.news.board.Load().Pair
	own := s.Pair.OwnWords()
	const rarelyChanged, stateWords = 8, 16
	words := anyOf(random,
		own[:rarelyChanged], own[:rarelyChanged], own[:rarelyChanged], own,
		memmap.Words(s.Pair.Out.Writer)[:stateWords], memmap.Words(s.Pair.In.Reader)[:stateWords], memmap.Words(s.Pair.Out.Data)[:stateWords],
		board.OwnWords()[:1], memmap.Words(board.Out.Data)[:stateWords])
	word := &words[random.IntN(len(words))]
	old := word.Load()
	word.Store(anyOf(random, 0, 1, old+1, old-1, old^1<<random.IntN(64), 1<<64-1, random.Uint64()))
	s.post(lane.Event(random.IntN(4)))
}

func TestBadWordsEndOnlyTheirOwnConnection(t *testing.T) {
	reset := 0
	runTrial(t, 80, func(t *testing.T, tr *trial, random *rand.Rand) {
		l, cut := tr.relayedLink(passOn)
		defer cut()
		conns := tr.connect()
		Check(t, l.claim(conns[0], claimOptions{}), converse(conns, 1+random.IntN(500)))
		bad := anyOf(random, conns[:]...)
		Eventually(t, "the join is over at both ends", func() bool { return bad.lane() != nil })
		bad.reader.mu.Lock()
		s := bad.reader.lanes[0]
		s.hold()
		bad.reader.mu.Unlock()
		for range 10 {
			spoilWord(random, s)
			if converseBriefly(t, conns, 1+random.IntN(1<<random.IntN(17))) {
				break
			}
		}
		s.letGo()
		if conns[0].is(untrusted) || conns[1].is(untrusted) {
			reset++
		}
		Check(t, conns[0].Close(), conns[1].Close())
	})
	if reset == 0 {
		t.Error("no damage was ever noticed")
	}
}
