package grant

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/xensock/xensock/internal/base/bytesize"
)

const magicWord = regionVersion<<versionShift | regionMagic

var errForeign = errors.New("holds another program's data")

// tables is a region whose header has been checked. Whatever the shared words
// say later, every index is bounded by this private layout.
type tables struct {
	*regionFile
	layout
	id [16]byte
}

func isRegion(magic uint64) bool {
	return magic&(1<<versionShift-1) == regionMagic && magic>>versionShift != 0
}

// blank reports true for a file of zeros, false for a region of this version,
// and an error for anything else. It writes nothing.
func (f *regionFile) blank() (bool, error) {
	magic, err := f.peek()
	if err != nil {
		return false, err
	}
	if magic == 0 {
		if zero, err := f.allZero(); zero || err != nil {
			return zero, err
		}
		// The magic is written first, so if the data is that of a guest that has
		// overtaken us, the magic is there by now.
		if magic, err = f.peek(); err != nil {
			return false, err
		}
	}
	return false, f.checkMagic(magic)
}

func (f *regionFile) checkMagic(magic uint64) error {
	switch {
	case magic == magicWord:
		return nil
	case isRegion(magic):
		return fmt.Errorf("region %s has format version %d, and this xensock knows only version %d (upgrade xensock here, or use another region)", f.path, magic>>versionShift, regionVersion)
	case f.device && magic == math.MaxUint64:
		return fmt.Errorf("region %s %w or is switched off, and was left alone (write 1 to the file \"enable\" beside it, or add a device for xensock)", f.path, errForeign)
	}
	return fmt.Errorf("region %s %w, and was left alone (give xensock a region of its own: xsctl region create PATH --size 64M)", f.path, errForeign)
}

// format fills in what is missing from the header of a file that blank has
// accepted. Each word goes from zero to its final value once, so any number of
// guests can do this together, and each finishes what another left undone.
func (f *regionFile) format() (*tables, error) {
	if err := f.reserve(0, layoutFor(int64(len(f.mem))).dataStart); err != nil {
		return nil, err
	}
	fill := func(at wordIndex, value uint64) {
		if f.load(at) == 0 {
			swap(f, at, 0, value)
		}
	}
	fill(magicAt, magicWord)
	if err := f.checkMagic(f.load(magicAt)); err != nil {
		return nil, err
	}
	fill(sizeAt, sizeWord(int64(len(f.mem))))
	fill(idAt, rand.Uint64()|1)
	fill(idAt+1, rand.Uint64()|1)
	return f.readHeader()
}

// complete reports whether some format has run to its end.
func (f *regionFile) complete() bool { return f.load(idAt+1) != 0 }

func (f *regionFile) readHeader() (*tables, error) {
	word := f.load(sizeAt)
	size := int64(uint32(word)) * PageSize
	if word != sizeWord(size) || size < minRegionSize {
		return nil, f.damaged("the size in its header is %#x", word)
	}
	if size > int64(len(f.mem)) {
		return nil, explain(ErrDamaged, "region %s was formatted with %s, but only %s are here (give every guest the whole file, or delete it and create it again)",
			f.path, bytesize.Format(size), bytesize.Format(int64(len(f.mem))))
	}
	return &tables{regionFile: f, layout: layoutFor(size), id: f.readID()}, nil
}

func (f *regionFile) readID() (id [16]byte) {
	binary.LittleEndian.PutUint64(id[:], f.load(idAt))
	binary.LittleEndian.PutUint64(id[8:], f.load(idAt+1))
	return id
}

func (t *tables) checkHeader() error {
	if t.load(magicAt) != magicWord || t.load(sizeAt) != sizeWord(t.size) || t.readID() != t.id {
		return t.damaged("its header was overwritten")
	}
	return nil
}
