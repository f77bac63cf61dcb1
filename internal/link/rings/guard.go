package rings

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"sync/atomic"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/shm/region/device"
	"github.com/xensock/xensock/internal/sys/memmap"
	"github.com/xensock/xensock/ringbuf"
)

// Two words follow the random value in an end's page of state.
const (
	abilityOffset = ProofSize     // has canGuard, unless the end knows only plain rings
	markOffset    = ProofSize + 8 // the Mark of both of the end's guards

	canGuard = 0x3120_6472_6175_67 // "guard 1"
)

// isMovable reports whether the back end's pages can be replaced while they are in use.
func isMovable(backend grant.Backend) bool {
	if backend.Identity().Kind != grant.Region {
		return false
	}
	return grant.MemoryOf(backend).Mapping == shm.MappedDAX || device.SaysMovable()
}

func wordAt(pages grant.Pages, offset int) *atomic.Uint64 {
	return &memmap.Words(pages.Bytes())[offset/8]
}

// guards are those of one end of a pair. They are zero if its rings are plain.
type guards struct{ in, out ringbuf.Guard }

// newGuards derives the guards for the pair's present use. Each use has keys of its own,
// because its rings start again at position 0.
func (p *Pair) newGuards() guards {
	le := binary.LittleEndian
	use := le.AppendUint64(nil, p.clears)
	out := sha256.Sum256(slices.Concat(p.proofs[0], p.proofs[1], use))
	in := sha256.Sum256(slices.Concat(p.proofs[1], p.proofs[0], use))
	guard := func(key []byte) ringbuf.Guard {
		return ringbuf.Guard{Key: [2]uint64{le.Uint64(key), le.Uint64(key[8:])}, Mark: wordAt(p.own, markOffset), Value: le.Uint64(out[16:])}
	}
	return guards{in: guard(in[:]), out: guard(out[:])}
}

func (g *guards) setMark() { g.out.Mark.Store(g.out.Value) }

// IsGuarded reports whether the rings have a ringbuf.Guard. They do if either end's pages
// can be replaced. It needs a successful Accept.
func (p *Pair) IsGuarded() bool { return p.guards.out.Mark != nil }

// MayWrite reports false once the pages of a guarded pair are no longer this end's. Ask it
// before each store in them.
func (p *Pair) MayWrite() bool {
	return !p.IsGuarded() || p.guards.out.Mark.Load() == p.guards.out.Value
}

// InitReader points r at the receiving ring.
func (p *Pair) InitReader(r *ringbuf.Reader) error {
	if p.IsGuarded() {
		return r.InitGuarded(p.In, p.guards.in)
	}
	return r.Init(p.In)
}

// InitWriter points w at the sending ring.
func (p *Pair) InitWriter(w *ringbuf.Writer) error {
	if p.IsGuarded() {
		return w.InitGuarded(p.Out, p.guards.out)
	}
	return w.Init(p.Out)
}
