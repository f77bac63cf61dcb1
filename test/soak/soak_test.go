package main

import (
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	. "github.com/xensock/xensock/internal/testkit"
)

// flawVariable gives the workers' carriers one of the flaws.
const flawVariable = "XENSOCK_SOAK_FLAW"

type flaw string

const (
	loss  flaw = "loss"
	reset flaw = "reset"
	leak  flaw = "leak"
)

type flawed struct {
	carrier
	flaw   flaw
	pieces int
}

func (f *flawed) send(piece []byte) error {
	f.pieces++
	switch {
	case f.flaw == loss && (f.pieces+1)/2 == 10: // both pieces of the tenth message
		return nil
	case f.flaw == leak && f.pieces < 10:
		Must(syscall.Dup(0))
	}
	return f.carrier.send(piece)
}

func (f *flawed) receivedAll() error {
	if f.flaw == reset {
		return errors.Join(f.carrier.receivedAll(), syscall.ECONNRESET)
	}
	return f.carrier.receivedAll()
}

func TestMain(m *testing.M) {
	if f := os.Getenv(flawVariable); f != "" {
		tamper = func(c carrier) carrier { return &flawed{carrier: c, flaw: flaw(f)} }
	}
	workIfTold()
	os.Exit(m.Run())
}

func brief(t *testing.T, f flaw) plan {
	t.Parallel()
	return plan{length: 3 * time.Second, seed: 1, dir: t.TempDir(), settle: patience, env: []string{flawVariable + "=" + string(f)}}
}

func TestShortSoak(t *testing.T) {
	var table strings.Builder
	err := brief(t, "").run(t.Context(), &table)
	t.Log(table.String())
	Check(t, err)
	if strings.Count(table.String(), "\n|") != 2+rows+1 {
		t.Errorf("the table does not have %d rows", rows+1)
	}
}

func TestALossFailsIt(t *testing.T) {
	err := brief(t, loss).run(t.Context(), io.Discard)
	if !errors.Is(err, errSpoilt) || !strings.Contains(err.Error(), "came where 9 was due") {
		t.Error(err)
	}
}

func TestALeakFailsIt(t *testing.T) {
	p := brief(t, leak)
	p.length, p.settle = time.Second, time.Second
	if err := p.run(t.Context(), io.Discard); !errors.Is(err, errLeak) || !strings.Contains(err.Error(), "descriptors") {
		t.Error(err)
	}
}

func TestAnErrorWithoutAKillFailsIt(t *testing.T) {
	if err := brief(t, reset).run(t.Context(), io.Discard); err == nil || !strings.Contains(err.Error(), "was not killed") {
		t.Error(err)
	}
}

// A tape is a pipe that can be edited.
type tape [][]byte

func (t *tape) send(piece []byte) error {
	*t = append(*t, slices.Clone(piece))
	return nil
}

func (t *tape) recv(piece []byte) error {
	copy(piece, (*t)[0])
	*t = (*t)[1:]
	return nil
}

func TestEveryKindOfSpoilingIsSeen(t *testing.T) {
	for name, spoil := range map[string]func(tape) tape{
		"":                 func(p tape) tape { return p },
		"loss":             func(p tape) tape { return p[2:] },
		"loss of the last": func(p tape) tape { return slices.Delete(p, 4, 6) },
		"repeat":           func(p tape) tape { return slices.Concat(p[:2], p) },
		"reordering":       func(p tape) tape { return slices.Concat(p[2:4], p[:2], p[4:]) },
		"damage":           func(p tape) tape { p[3][0] ^= 1; return p },
	} {
		var pieces tape
		r, left := rand.New(rand.NewPCG(1, 1)), 3
		Check(t, sendAll(&pieces, r, make([]byte, 2*maxBody), func() bool { left--; return left >= 0 }))
		pieces = spoil(pieces)
		if err := receiveAll(&pieces, r, func(int) {}); errors.Is(err, errSpoilt) != (name != "") {
			t.Errorf("%q: %v", name, err)
		}
	}
}

func TestOnlyClearGrowthIsATrend(t *testing.T) {
	var steady, growing []int
	for second := range 2 * minTrend {
		steady, growing = append(steady, 100+second%7*10), append(growing, 100+second%7*10+2*second)
	}
	Check(t, checkTrend(steady))
	if !errors.Is(checkTrend(growing), errLeak) {
		t.Error("growth went unnoticed")
	}
}
