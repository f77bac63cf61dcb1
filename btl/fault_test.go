package btl

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/xensock/xensock/internal/link"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/ringbuf"
)

// TestMain makes the test binary a rank, if asked, which waits to be killed.
// Unless it is to be quiet, rank 1 first sends rank 0 a short message, and offers a long one.
func TestMain(m *testing.M) {
	if os.Getenv("XENSOCK_TEST_RANK") == "" {
		os.Exit(m.Run())
	}
	ctx := context.Background()
	r := Must(Join(ctx, Config{}))
	if r.Rank() == 1 && os.Getenv("XENSOCK_TEST_QUIET") == "" {
		r.StartSend(0, 0, content(0, 10))
		r.StartSend(0, 1, content(1, 1<<20))
	}
	_, _ = os.Stdin.Read(make([]byte, 1))
}

// underSlurm makes this process rank 0 of a step, with children for the others.
func underSlurm(t *testing.T, settings string, size int) (*Rank, []*exec.Cmd) {
	t.Setenv("HOME", t.TempDir())
	for name, value := range mca(settings) {
		t.Setenv("OMPI_MCA_"+name, value)
	}
	for name, value := range map[string]any{
		"JOB_ID": os.Getpid(), "STEP_ID": t.Name(), "PROCID": 0, "STEP_NUM_TASKS": size, "STEP_NUM_NODES": 2, "STEP_NODELIST": "127.0.0.[1-2]",
	} {
		t.Setenv("SLURM_"+name, fmt.Sprint(value))
	}
	children := make([]*exec.Cmd, size)
	for rank := 1; rank < size; rank++ {
		cmd := exec.CommandContext(t.Context(), os.Args[0])
		cmd.Env, cmd.Stderr = append(os.Environ(), "XENSOCK_TEST_RANK=1", fmt.Sprint("SLURM_PROCID=", rank)), os.Stderr
		Must(cmd.StdinPipe())
		Check(t, cmd.Start())
		t.Cleanup(func() { _ = cmd.Wait() })
		children[rank] = cmd
	}
	return joinAll(t, Config{})[0], children
}

func expectDeath(t *testing.T, err error, rank int) {
	t.Helper()
	if dead, ok := errors.AsType[*PeerError](err); !ok || dead.Rank != rank || errors.Is(err, ErrClosed) {
		t.Errorf("got %v, want the death of rank %d", err, rank)
	}
}

func TestKilledPeers(t *testing.T) {
	onEveryPath(t, func(t *testing.T, settings string, path Path) {
		noise() // takes long enough to miss the kill
		r, children := underSlurm(t, settings, 5)
		ctx := bounded(t)
		for r.Peers()[1].Shared.Received+r.Peers()[1].TCP.Received < 40 && ctx.Err() == nil {
			time.Sleep(time.Millisecond)
		}
		expect(t, r.Get(ctx, 2, Key{}, 0, nil), ErrKey)
		Check(t, children[2].Process.Signal(syscall.SIGSTOP))
		var stopped syscall.WaitStatus
		Must(syscall.Wait4(children[2].Process.Pid, &stopped, syscall.WUNTRACED, nil))

		pending := make(chan error)
		for _, call := range []func() error{
			func() error { return sendAll(ctx, r, 2, 1<<20) },
			func() error { return sendAll(ctx, r, 2, slices.Repeat([]int{30000}, 100)...) },
			func() error { return recvAll(ctx, r, 2, 1) },
			func() error { return r.Put(ctx, 2, Key{}, 0, content(0, 1<<20)) },
			func() error { return r.Get(ctx, 2, Key{}, 0, nil) },
		} {
			go func() { pending <- call() }()
		}
		time.Sleep(50 * time.Millisecond)
		Check(t, children[2].Process.Kill())
		for range 5 {
			expectDeath(t, <-pending, 2)
		}

		// Close names rank 1 only if a send to it began before its death showed.
		unasked := r.StartSend(1, 0, content(0, 1<<20))
		Check(t, children[1].Process.Kill())
		expectDeath(t, unasked.Wait(ctx), 1)
		expectDeath(t, sendAll(ctx, r, 1, 1<<20), 1)

		// What had arrived can be received, and what was only on offer cannot.
		Check(t, recvAll(ctx, r, 1, 10))
		expectDeath(t, recvAll(ctx, r, 1, 1<<20), 1)

		// Rank 3 was never connected to.
		Check(t, children[3].Process.Kill())
		expectDeath(t, recvAll(ctx, r, 3, 1), 3)

		var told []int
		for range 3 {
			dead, _ := errors.AsType[*PeerError](recvAll(ctx, r, Any, 1))
			told = append(told, dead.Rank)
		}
		slices.Sort(told)
		if !slices.Equal(told, []int{1, 2, 3}) {
			t.Errorf("Any tells of %v", told)
		}
		expect(t, recvAll(within(t, 10*time.Millisecond), r, Any, 1), context.DeadlineExceeded)
		expect(t, r.Get(ctx, 4, Key{}, 0, nil), ErrKey)
		expectPath(t, r, 4, path)
		expect(t, r.Close(ctx), nil, "rank 1 on ", "rank 2 on ")
	})
}

func TestProtocolErrorEndsOnlyThatLink(t *testing.T) {
	// The kinds of frame, as docs/contributing/protocol.md lists them.
	const eager, offer, data, withdraw, credit, bye, put, got, done = 1, 2, 4, 5, 6, 7, 8, 10, 11
	frame := func(kind ringbuf.Tag, extra int, fields ...uint64) []link.Outgoing {
		return []link.Outgoing{{Tag: kind, Head: Must(binary.Append(nil, binary.LittleEndian, fields)), Body: make([]byte, extra)}}
	}
	for name, frames := range map[string][]link.Outgoing{
		"unknown kind":     frame(99, 0),
		"short head":       frame(put, 39),
		"past the window":  slices.Repeat(frame(eager, 30000), 40),
		"endless offers":   slices.Repeat(frame(offer, 4, 1, math.MaxInt64), 9000),
		"impossible size":  frame(offer, 4, 1, math.MaxUint64),
		"unasked data":     slices.Concat(frame(offer, 4, 1, 1<<40), frame(data, 10)),
		"nothing on offer": frame(withdraw, 0, 7),
		"false credit":     frame(credit, 0, 1<<40),
		"false receipt":    frame(bye, 0, 1),
		"overlong put":     frame(put, 16+11, 1, 0, 10),
		"overlong get":     frame(got, 11, 1),
		"early end":        frame(done, 0, 1, 0, 0),
	} {
		t.Run(name, func(t *testing.T) {
			ranks, ctx := joinAll(t, configs("", "", "")...), bounded(t)
			// Rank 1 leaves its link to the test.
			liar := ranks[1].component.Node.Peer(ranks[1].members[0].record)
			Check(t, ranks[1].endpoint.Close(ctx))
			result := make(chan error)
			go func() { result <- ranks[0].Get(ctx, 1, Key{}, 0, make([]byte, 10)) }()
			Must(liar.Recv(ctx))
			liar.Release()
			for _, f := range frames {
				_ = liar.Send(ctx, &f) // the last ones may find the link cut
			}
			err := <-result
			expect(t, err, link.ErrProtocol)
			expectDeath(t, err, 1)
			Check(t, talk(ctx, ranks[0], ranks[2], 1, 100000))
		})
	}
}
