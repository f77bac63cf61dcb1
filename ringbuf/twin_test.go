package ringbuf

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/testkit/cheader"
)

// For another architecture: see test-arm64 in the Makefile.
var (
	twinCC   = flag.String("twin-cc", "cc", "the `command` that compiles the C twin")
	twinExec = flag.String("twin-exec", "", "the `emulator` that runs it")
)

func TestGeneratedHeader(t *testing.T) {
	var h cheader.Header
	h.Const("SLOT_SIZE", slotSize)
	h.Const("HEADER_SIZE", headerSize)
	h.Const("LENGTH_MASK", lengthMask)
	h.Const("TAG_SHIFT", tagShift)
	h.Const("FLAGS_SHIFT", flagsShift)
	h.Const("STAMP_SHIFT", stampShift)
	h.Const("STAMP_MASK", stampMask)
	h.Const("STAMP_SET", stampSet)
	h.Const("FLAG_MORE", uint64(More))
	h.Const("FLAG_CONTINUED", uint64(Continued))
	h.Const("FLAG_SKIP", flagSkip)
	h.Const("SUM_SIZE", sumSize)
	h.Const("SUM_BLOCK", sumBlock)
	h.Const("GUARDED_PIECE", guardedPiece)
	h.Const("STATE_SIZE", StateSize)
	h.Const("POSITION_OFFSET", positionOffset)
	h.Const("POSITION_SET", positionSet)
	h.Struct(reflect.TypeFor[slots]())
	h.Struct(reflect.TypeFor[bell]())
	h.Struct(reflect.TypeFor[buffer]())
	h.Struct(reflect.TypeFor[guard]())
	h.Struct(reflect.TypeFor[Writer]())
	h.Struct(reflect.TypeFor[Reader]())
	h.Check(t, "layout.h")
}

func TestTwin(t *testing.T) {
	const size = 16384                             // so that a guarded record may have two pieces
	counts := map[bool]int{false: 5000, true: 500} // by whether the ring is guarded
	twin := filepath.Join(t.TempDir(), "twin")
	build := append(strings.Fields(*twinCC), "-O2", "-Wall", "-Wextra", "-Werror", "-o", twin, "testdata/twin.c")
	if out, err := exec.Command(build[0], build[1:]...).CombinedOutput(); err != nil {
		t.Fatalf("this test needs a C compiler: %v\n%s", err, out)
	}
	// against runs the C end in the given role while goEnd runs.
	against := func(t *testing.T, role string, guarded bool, goEnd func(*Writer, *Reader)) (string, error) {
		file, err := os.Create(filepath.Join(t.TempDir(), "ring"))
		if err != nil {
			t.Fatal(err)
		}
		defer file.Close()
		if err := file.Truncate(2*StateSize + size); err != nil {
			t.Fatal(err)
		}
		mem, err := unix.Mmap(int(file.Fd()), 0, 2*StateSize+size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = unix.Munmap(mem) }()
		m := Memory{mem[2*StateSize:], mem[:StateSize], mem[StateSize:]}
		w, r := new(Writer), new(Reader)
		ctx, cancel := context.WithTimeout(t.Context(), 40*time.Second)
		defer cancel()
		var out strings.Builder
		run := append(strings.Fields(*twinExec), twin, role, file.Name(), fmt.Sprint(size), fmt.Sprint(counts[guarded]))
		if guarded {
			run = append(run, "guarded")
		}
		cmd := exec.CommandContext(ctx, run[0], run[1:]...)
		cmd.Stderr = &out
		initRing(t, w, r, m, guarded, 1)
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		goEnd(w, r)
		err = cmd.Wait()
		return out.String(), err
	}
	for kind, guarded := range map[string]bool{"plain": false, "guarded": true} {
		t.Run("C writes a "+kind+" ring", func(t *testing.T) {
			if out, err := against(t, "write", guarded, func(_ *Writer, r *Reader) { readPattern(t, r, counts[guarded]) }); err != nil {
				t.Errorf("%v: %s", err, out)
			}
		})
		t.Run("C reads a "+kind+" ring", func(t *testing.T) {
			if out, err := against(t, "read", guarded, func(w *Writer, _ *Reader) { writePattern(t, w, counts[guarded]) }); err != nil {
				t.Errorf("%v: %s", err, out)
			}
		})
	}
	for _, c := range []struct {
		name, role string
		harm       func(*Writer, *Reader)
	}{
		{"a record with another key", "read", func(w *Writer, _ *Reader) { w.guard.key0++; writePattern(t, w, 1) }},
		{"to read without its mark", "read", func(w *Writer, r *Reader) { r.guard.mark.Store(0); writePattern(t, w, 1) }},
		{"to read at another position", "read", func(w *Writer, r *Reader) { r.moveTo(slotSize); writePattern(t, w, 1) }},
		{"to write without its mark", "write", func(w *Writer, _ *Reader) { w.guard.mark.Store(0) }},
	} {
		t.Run("guarded C refuses "+c.name, func(t *testing.T) {
			if out, _ := against(t, c.role, true, c.harm); !strings.Contains(out, "bad ring") {
				t.Errorf("C: %q", out)
			}
		})
	}
	for name, fields := range map[string]uint64{"length": lengthMask, "flags": 0x80 << flagsShift, "skip": flagSkip << flagsShift} {
		t.Run("both refuse a bad "+name, func(t *testing.T) {
			out, _ := against(t, "read", false, func(w *Writer, r *Reader) {
				w.publish(fields, slotSize)
				if _, err := r.Peek(); !errors.Is(err, ErrCorrupt) {
					t.Errorf("Go: %v", err)
				}
			})
			if !strings.Contains(out, "record 0: bad ring") {
				t.Errorf("C: %q", out)
			}
		})
	}
}
