package main

import (
	"bytes"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/xensock/xensock/grant"
	. "github.com/xensock/xensock/internal/testkit"
)

func TestLookingWritesNothingWhileDrained(t *testing.T) {
	path := abandoned(t)
	b, err := grant.OpenRegion(path)
	Check(t, err)
	_, _, err = b.Offer(b.Identity(), grant.PageSize)
	Check(t, errors.Join(err, grant.DrainRegion(path, [16]byte{})))
	// In a copy of the file the process holds no lock, and so is dead.
	before, err := os.ReadFile(path)
	Check(t, errors.Join(err, b.Close(), os.WriteFile(path, before, 0o600)))

	for _, args := range []string{"region status", "region reclaim", "resume --dry-run --region"} {
		var said strings.Builder
		if run(append(strings.Fields(args), path), &said, &said) != 0 {
			t.Errorf("%s: %s", args, &said)
		}
		if after, err := os.ReadFile(path); err != nil || !bytes.Equal(after, before) {
			t.Fatalf("%s has changed the region (%v)", args, err)
		}
	}
	drained := status(t, path)
	Check(t, grant.ResumeRegion(path, [16]byte{}))
	if freed := status(t, path).Free - drained.Free; freed != grant.PageSize {
		t.Errorf("after the drain, the dead process gave back %d bytes", freed)
	}
}
