package link

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/xensock/xensock/internal/link/control"
	"github.com/xensock/xensock/internal/link/frame"
	"github.com/xensock/xensock/internal/link/rings"
	"github.com/xensock/xensock/ringbuf"
)

// A transport serves a link: the control connection, and the rings that were agreed over
// it. Neither the rings nor a round notice when the connection's socket is replaced.
type transport struct {
	// These never change.
	parts
	conn    *control.Conn
	monitor control.Monitor
	hooks   *Hooks
	sender  *Sender
	inbox   *inbox
	steps   chan frame.Frame // the peer's steps of a round, for the switcher

	rings *rings.Pair // belongs to the switcher; nil on TCP
	// ringBytesSeen belongs to the monitor. It is what the rings had brought by its last tick.
	ringBytesSeen uint64
	lastRepair    time.Time // guarded by the connection's mutex
}

// maxStepsAhead is how many steps a correct peer can send that we have not read: its
// answer to our last, and the one after.
const maxStepsAhead = 2

// newTransport gives the link's parts a connection, which has no channel yet.
func newTransport(version frame.Version, hooks *Hooks, sender *Sender, receiver *Receiver) *transport {
	t := &transport{parts: sender.parts, hooks: hooks, sender: sender, inbox: &receiver.inbox, steps: make(chan frame.Frame, maxStepsAhead)}
	t.conn = control.NewConn(version, &t.fast.Lease, t)
	t.monitor = control.Monitor{
		Conn: t.conn, Timeout: t.cfg.PeerTimeout, Interval: t.cfg.Policy.PingInterval,
		Ping: sender.ping, TimedOut: t.timedOut, RingMoved: t.ringMoved, Answering: hooks.Answering,
	}
	sender.useConn(t.conn)
	receiver.conn.Store(t.conn)
	t.sleeper.UseConn(t.conn)
	t.monitor.Start()
	return t
}

// Handle passes each frame from the peer to the part of the link that it is for.
func (t *transport) Handle(f frame.Frame) error {
	switch f.Kind() {
	case frame.Data:
		return t.inbox.addData(f)
	case frame.Ping:
		return t.handlePing(f)
	case frame.Wake:
		t.handleWake(f)
		return nil
	case frame.End:
		return t.inbox.setStreamEnd(f)
	case frame.Marker:
		t.inbox.holdData()
		return t.queueStep(f)
	case frame.Proposal, frame.Offer, frame.Verdict:
		return t.queueStep(f)
	}
	return frame.Errorf("a frame of unknown kind %d, in link version %d", f.Kind(), t.conn.Version)
}

// handlePing makes up for damage to the shared pages. Without it, an overwritten request for
// a wake-up would leave an end asleep for ever, and an overwritten header would make a
// ring look empty for ever.
func (t *transport) handlePing(f frame.Frame) error {
	written, err := f.Number()
	if err != nil {
		return err
	}
	if t.sleeper.Sender.Sleeping.Load() {
		t.sleeper.HintSender()
	}
	return t.inbox.checkRing(ringbuf.Position(written))
}

func (t *transport) handleWake(f frame.Frame) {
	if string(f.Body()) == frame.WakeClosed {
		t.sender.closed.Store(true)
	}
	t.wake()
}

// wake makes all who use the link look at its rings.
func (t *transport) wake() {
	t.sleeper.HintReceiver()
	t.sleeper.HintSender()
	t.fast.WakeRequested.Store(1)
	t.cfg.Policy.Alarm.Raise()
}

func (t *transport) queueStep(f frame.Frame) error {
	select {
	case t.steps <- bytes.Clone(f):
		return nil
	default:
		return frame.Errorf("it does not wait for answers")
	}
}

// Writable is that of a control.Handler.
func (t *transport) Writable() { t.sleeper.HintSender() }

// Fail ends the link, for a failure that no new channel would cure.
func (t *transport) Fail(cause error) { t.life.fail(cause) }

func (t *transport) timedOut() {
	trouble, _ := t.conn.Trouble()
	if trouble == control.Broken {
		t.Fail(fmt.Errorf("%w: its connection broke, and no new one has worked for %v (if its process is running, let the firewall pass calls both ways, or raise %s to allow longer outages)",
			ErrTimeout, t.cfg.PeerTimeout, t.cfg.Policy.TimeoutName))
		return
	}
	t.Fail(fmt.Errorf("%w: silent for %v, so destroyed, cut off or paused (raise %s to allow longer pauses)", ErrTimeout, t.cfg.PeerTimeout, t.cfg.Policy.TimeoutName))
}

// nextStep waits for the peer's next step of a round.
func (t *transport) nextStep() (frame.Frame, error) {
	select {
	case f := <-t.steps:
		return f, nil
	case <-t.life.ctx.Done():
	}
	// A step that came before the end still counts.
	if len(t.steps) > 0 {
		return <-t.steps, nil
	}
	return nil, context.Cause(t.life.ctx)
}

// recvStep waits for the peer's next step, which must be of the given kind.
func (t *transport) recvStep(kind frame.Kind, step any) error {
	f, err := t.nextStep()
	if err != nil {
		return err
	}
	return decodeStep(f, kind, step)
}

// exchange sends this end's step, and then returns the peer's.
func exchange[Step any](t *transport, kind frame.Kind, own Step) (peer Step, err error) {
	t.conn.Send(kind, encodeStep(own))
	err = t.recvStep(kind, &peer)
	return peer, err
}

func encodeStep(step any) []byte {
	b, err := json.Marshal(step)
	if err != nil {
		panic(err) // steps are plain structs
	}
	return b
}

func decodeStep(f frame.Frame, kind frame.Kind, step any) error {
	if f.Kind() != kind {
		return frame.Errorf("a frame of kind %d where %d was due", f.Kind(), kind)
	}
	if err := json.Unmarshal(f.Body(), step); err != nil {
		return frame.Errorf("%w", err)
	}
	return nil
}

// stopReceiving takes the ring and the socket away from the receiver, in Go or C.
func (t *transport) stopReceiving() {
	t.inbox.stop()
	t.conn.ReclaimIn()
}

// detach takes the transport away from the link's parts, and gives up its rings and its
// connection. It reports whether data was still on its way to the peer.
func (t *transport) detach(cause error, ringReadable bool) (dataLost bool) {
	t.sender.stopSending()
	t.stopReceiving()
	if t.rings != nil && ringReadable {
		saved, _ := copyUnread(&t.fast.Reader) // an error only cuts the list short, and the link fails anyway
		t.inbox.addSaved(saved)
	}
	t.sleeper.UseEvents(nil)
	t.rings.Close()
	t.monitor.Stop()
	return t.conn.Abort(cause)
}
