package replaced

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/xensock/xensock/internal/shm/region/device"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/seed"
)

func TestMain(m *testing.M) {
	ParallelByDefault(16)
	os.Setenv(device.MovableVariable, "1")
	m.Run()
}

const regionSize = 1 << 20

var errWrongBytes = errors.New("wrong bytes")

// A checker takes the bytes of an endless stream, and compares them with what was sent.
type checker struct {
	want  *rand.ChaCha8
	total int
	// holding is called with the total so far, while the reader holds bytes that are yet to be compared.
	holding func(total int)
}

func (c *checker) Write(p []byte) (int, error) {
	c.holding(c.total)
	want := make([]byte, len(p))
	_, _ = c.want.Read(want)
	if !bytes.Equal(p, want) {
		return 0, fmt.Errorf("%w after %d good ones", errWrongBytes, c.total)
	}
	c.total += len(p)
	return len(p), nil
}

// flood runs a flow until its reader fails, and returns that error.
func flood(f flow, contents byte, holding func(total int)) error {
	var writer sync.WaitGroup
	defer writer.Wait()
	defer f.close()
	writer.Go(func() {
		source, buffer := rand.NewChaCha8([32]byte{contents}), make([]byte, 12000)
		for i, err := 0, error(nil); err == nil; i++ {
			piece := buffer[:1+i*997%len(buffer)]
			_, _ = source.Read(piece)
			err = f.write(piece)
		}
	})
	return f.read(&checker{want: rand.NewChaCha8([32]byte{contents}), holding: holding})
}

// A replacement prepares a file that is to take a region's place. It is called under traffic.
type replacement func(t *testing.T, carry carrier, region string) (other string)

var replacements = map[string]replacement{
	"zeros":          func(t *testing.T, _ carrier, _ string) string { return RegionFile(t, regionSize) },
	"an older copy":  olderCopy,
	"another region": startBystander,
}

func olderCopy(t *testing.T, _ carrier, region string) string {
	other := RegionFile(t, regionSize)
	Check(t, os.WriteFile(other, Must(os.ReadFile(region)), 0o600))
	return other
}

// startBystander returns a region that has traffic of the same kind. That may fail for a
// store that was under way at the move, but it must get no wrong byte either.
func startBystander(t *testing.T, carry carrier, _ string) string {
	region := RegionFile(t, regionSize)
	f := carry(t, region, region)
	busy, ended := make(chan struct{}), make(chan error, 1)
	isBusy := sync.OnceFunc(func() { close(busy) })
	go func() {
		defer isBusy()
		ended <- flood(f, 2, func(total int) {
			if total > 4*ringSize {
				isBusy()
			}
		})
	}()
	t.Cleanup(func() {
		f.close()
		if err := <-ended; errors.Is(err, errWrongBytes) {
			t.Errorf("the bystander: %v", err)
		}
	})
	<-busy
	return region
}

// twoNames makes one region. With a name of its own, each end has a mapping of its own.
func twoNames(t *testing.T) (writers, readers string) {
	writers = RegionFile(t, regionSize)
	readers = writers + ".reader"
	Check(t, os.Link(writers, readers))
	return writers, readers
}

// trial moves the reader, the writer or both, at an instant that is counted in bytes.
func trial(t *testing.T, carry carrier, replace replacement, moved string) {
	random := seed.Random(t)
	writers, readers := twoNames(t)
	names := map[string][]string{"reader": {readers}, "writer": {writers}, "both": {readers, writers}}[moved]
	prepareAt := 4*ringSize + random.IntN(ringSize)
	// No record is this long, so the reader has left the place that an older copy shows.
	gap := ringSize/2 + random.IntN(3*ringSize)

	f := carry(t, writers, readers)
	var other string
	moveAt := math.MaxInt
	err := flood(f, 1, func(total int) {
		switch {
		case other == "" && total >= prepareAt:
			other = replace(t, carry, writers)
			moveAt = total + gap
		case names != nil && total >= moveAt:
			for _, name := range names {
				remap(t, name, other)
			}
			names = nil
		}
	})
	switch {
	case names != nil || f.shared() == 0:
		t.Errorf("%d bytes went through shared memory before the end: %v", f.shared(), err)
	case err == nil || IsAny(err, errWrongBytes, os.ErrDeadlineExceeded, context.DeadlineExceeded):
		t.Errorf("the reader has ended with: %v", err)
	case moved == "reader" && !strings.Contains(err.Error(), "xsctl migrate"):
		t.Errorf("the error does not name the cure: %v", err)
	}
}

func TestNoWrongByteWhenPagesAreReplaced(t *testing.T) {
	for with, replace := range replacements {
		for _, moved := range []string{"reader", "writer", "both"} {
			for name, carry := range carriers {
				t.Run(with+"/"+moved+"/"+name, func(t *testing.T) {
					t.Parallel()
					trial(t, carry, replace, moved)
				})
			}
		}
	}
}
