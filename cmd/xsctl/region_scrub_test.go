package main

import (
	"bytes"
	"os"
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
)

func TestScrub(t *testing.T) {
	t.Chdir(t.TempDir())
	region(t, "scrub r", 1, "does not exist")
	for _, device := range []string{"ivshmem", "pmem"} {
		region(t, "create "+device+" --size 4M --device "+device, 0, "Created")
		// An earlier release has left a message in the last two pages.
		message := []byte("an old message")
		file := Must(os.OpenFile(device, os.O_WRONLY, 0))
		Check(t, Second(file.WriteAt(message, 4<<20-4100)), file.Close())

		region(t, "scrub "+device, 0, "Cleared 8 KiB")
		if data := Must(os.ReadFile(device)); !bytes.Equal(data[4<<20-8192:], make([]byte, 8192)) {
			t.Errorf("%s still has the message", device)
		}
		region(t, "scrub "+device, 0, "No free page")
		region(t, "scrub --json "+device, 0, `"cleared_bytes": 0`)
		if s := status(t, device); s.Free != s.Usable || len(s.Guests) != 0 {
			t.Errorf("%+v", s)
		}
	}
}
