//go:build mpi

package e2e

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/fuzzkit"
)

// windowMessages returns valid messages for testdata/fuzz_window.c, and how many bytes each fetches.
func windowMessages() (messages [][]byte, fetched []uint64) {
	// As in btl/ompi/osc/protocol.h.
	const update, fetch, get, compareSwap, data, blank, lockShared, lockExclusive, insist, unlock, release, flush, complete = 0, 1, 2, 3, 4, 5, 8, 9, 10, 11, 12, 13, 14
	const inPieces = 2
	// Open MPI's numbers for operations and types.
	const sum, maxLoc, replace, noOp = 3, 11, 13, 14
	const int8T, int64T, shortInt = 1, 7, 0x24
	const end = 2048 // of the window

	type command struct{ Kind, Op, Element, Flags uint8 }
	encode := func(c command, words ...uint64) []byte {
		header := binary.NativeEndian.AppendUint32(Must(binary.Append(nil, binary.NativeEndian, c)), uint32(8*len(words)))
		return Must(binary.Append(header, binary.NativeEndian, words))
	}
	plain := func(kind uint8, words ...uint64) []byte { return encode(command{Kind: kind}, words...) }
	add := func(bytes uint64, commands ...[]byte) {
		envelope := make([]byte, 8)
		messages, fetched = append(messages, append(envelope, slices.Concat(commands...)...)), append(fetched, bytes)
	}
	add(0, encode(command{update, replace, int8T, 0}, end-16, 16, 1, 2), plain(flush))
	add(0, encode(command{update, sum, int64T, inPieces}, end-24, 24), plain(data, 1), plain(data, 2, 3), plain(complete))
	add(24, encode(command{fetch, maxLoc, shortInt, 0}, end-24, 24, 1, 2, 3))
	add(16, encode(command{fetch, noOp, int64T, inPieces}, end-16, 16), plain(blank, 8), plain(blank, 8))
	add(8, plain(lockExclusive), plain(compareSwap, end-8, 8, 1, 0), plain(unlock))
	add(8+end, plain(lockShared), plain(insist), plain(get, end-8, 8), plain(get, 0, end), plain(release))
	// These lie outside the window.
	add(0, encode(command{update, replace, int8T, 0}, end-7, 8, 1), plain(get, end, 1), plain(compareSwap, end, 8, 1, 0))
	return messages, fetched
}

// A mutated message may be accepted or not, but the sanitizers must find nothing.
func FuzzWindowRequests(f *testing.F) {
	// Open MPI leaves files behind when it is killed.
	f.Setenv("TMPDIR", f.TempDir())
	arguments := filepath.Join(f.TempDir(), "arguments")
	text := fmt.Sprintf("@%[1]s/obj/mpi.flags -idirafter %[2]s/btl/ompi/standin testdata/fuzz_window.c @%[1]s/obj/mpi.libs -lmpi", build, root)
	Check(f, os.WriteFile(arguments, []byte(text), 0o600))
	c := fuzzkit.Sanitized(f, "@"+arguments)

	messages, fetched := windowMessages()
	for i, message := range messages {
		type outcome struct{ Accepted, Fetched uint64 }
		var got outcome
		answer, err := c.Ask(message)
		Check(f, err, Second(binary.Decode(answer, binary.NativeEndian, &got)))
		if got != (outcome{1, fetched[i]}) {
			f.Errorf("valid message %d: got %+v, want %d bytes", i, got, fetched[i])
		}
	}
	fuzzkit.Fuzz(f, func(t *testing.T, message []byte) { Check(t, Second(c.Ask(message))) }, messages...)
}
