package agentproto

import (
	"bytes"
	"crypto/rand"
	"io"
	mathrand "math/rand/v2"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/xensock/xensock/internal/testkit"
)

// A badLine loses a piece of some writes, and breaks in others.
type badLine struct{ net.Conn }

func (l badLine) Write(p []byte) (int, error) {
	cut := mathrand.N(len(p))
	switch mathrand.N(12) {
	case 0:
		return l.Conn.Write(p[cut:])
	case 1:
		return l.Conn.Write(p[:cut])
	case 2:
		_, _ = l.Conn.Write(p[:cut])
		return 0, io.ErrClosedPipe
	}
	return l.Conn.Write(p)
}

func TestARelayOutlivesTwoBadLinesAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := NewResumable(), NewResumable()
		defer a.Close()
		defer b.Close()
		for range 2 {
			go func() {
				for t.Context().Err() == nil {
					near, far := net.Pipe()
					go a.Carry(badLine{near})
					b.Carry(badLine{far})
					select {
					case <-time.After(5 * time.Second):
					case <-t.Context().Done():
					}
				}
			}()
		}
		defer time.AfterFunc(time.Hour, func() { a.Close(); b.Close() }).Stop()
		var steps []func() error
		for from, to := range map[*Resumable]*Resumable{a: b, b: a} {
			sent, got := make([]byte, 100*resumableChunk+1), make([]byte, 100*resumableChunk+1)
			rand.Read(sent)
			steps = append(steps, func() error { return testkit.Second(from.Write(sent)) }, func() error {
				_, err := io.ReadFull(to, got)
				if !bytes.Equal(got, sent) {
					t.Error("other bytes arrived than were sent")
				}
				return err
			})
		}
		testkit.Check(t, testkit.Together(steps...))
	})
}
