package replaced

import (
	"bytes"
	"errors"
	"io"
	"os"
	"testing"

	"github.com/xensock/xensock/internal/link"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/linktest"
	"github.com/xensock/xensock/ringbuf"
)

// changeOneByte damages the first copy of the text in a region, as stale pages would.
func changeOneByte(t *testing.T, region string, text []byte) {
	at := bytes.Index(Must(os.ReadFile(region)), text)
	if at < 0 {
		t.Fatal("the bytes are not in the region")
	}
	file := Must(os.OpenFile(region, os.O_WRONLY, 0))
	defer file.Close()
	Must(file.WriteAt([]byte{^text[0]}, int64(at)))
}

// A link that closes or switches copies the unread records out of its ring.
func TestUnreadRecordsAreCheckedAtASwitch(t *testing.T) {
	region, ctx := RegionFile(t, regionSize), linktest.Bounded(t)
	a, b := linktest.Pair(t, linktest.Region(region))
	Check(t, linktest.SendAll(ctx, a, []int{1000}))
	changeOneByte(t, region, linktest.Content(0, 1000)[500:])
	_ = a.Close(ctx) // the peer may cut the link first
	<-b.Entered(link.Ended)
	if _, err := b.Recv(ctx); !errors.Is(err, ringbuf.ErrReplaced) {
		t.Errorf("got %v", err)
	}
}

// A socket saves the unread bytes of a lane that is given up, as File makes it.
func TestSavedBytesAreChecked(t *testing.T) {
	region := RegionFile(t, regionSize)
	out, in := socketPair(t, "tcp", region, region)
	defer out.Close()
	defer in.Close()
	text := linktest.Content(0, 1000)
	Must(out.Write(text))
	changeOneByte(t, region, text[500:])
	_, _ = in.File() // it fails, because bytes are unread
	if n, err := in.Read(make([]byte, len(text))); n > 0 || !errors.Is(err, ringbuf.ErrReplaced) {
		t.Errorf("got %d bytes, and %v", n, err)
	}
}

// The reader is in no call, so it is the regular check of its lane that finds the damage.
func TestAnIdleReaderIsToldOfItsMove(t *testing.T) {
	t.Parallel()
	writers, readers := twoNames(t)
	out, in := socketPair(t, "tcp", writers, readers)
	defer out.Close()
	defer in.Close()
	text := linktest.Content(0, 1000)
	Must(out.Write(text))
	older := olderCopy(t, nil, writers)
	Must(io.ReadFull(in, make([]byte, len(text))))
	remap(t, readers, older)
	// The ring overflows to TCP, until the reader's end resets the connection.
	for err := error(nil); err == nil; {
		_, err = out.Write(text)
	}
	if n, err := in.Read(make([]byte, 1)); n > 0 || !errors.Is(err, ringbuf.ErrReplaced) {
		t.Errorf("got %d bytes, and %v", n, err)
	}
}
