package control

import (
	"context"
	"net"
	"testing"

	"github.com/xensock/xensock/internal/link/fastpath"
	"github.com/xensock/xensock/internal/link/frame"
	. "github.com/xensock/xensock/internal/testkit"
)

// A recorder is a Handler that keeps the bodies of the frames.
type recorder struct {
	t      *testing.T
	bodies string
}

func (r *recorder) Handle(f frame.Frame) error {
	r.bodies += string(f.Body())
	return nil
}

func (r *recorder) Repair(context.Context) { r.t.Error("a sound channel is repaired") }
func (*recorder) Writable()                {}
func (r *recorder) Fail(err error)         { r.t.Error(err) }

func TestPollServesTCPWithoutTheGoroutine(t *testing.T) {
	listener := Must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	peer := Must(net.Dial("tcp", listener.Addr().String()))
	defer peer.Close()
	own := Must(listener.Accept())
	defer own.Close()
	poller := Must(NewPoller())
	defer poller.Close()
	poller.stopWaiting()
	channel := Must(poller.NewChannel(own))
	defer channel.Close()

	got := &recorder{t: t}
	var lease fastpath.Lease
	conn := NewConn(frame.StreamVersion, &lease, got)
	conn.Resume(conn.Choose(0), channel, 0)
	Check(t, Second(peer.Write(append(frame.AppendHeader(nil, frame.Data, 0, 0, 5), "hello"...))))
	Eventually(t, "the message arrives", func() bool {
		poller.Poll()
		return got.bodies == "hello" && lease.Received.Load() == 5
	})
}
