package socket

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/xensock/xensock/internal/link/frame"
	"github.com/xensock/xensock/internal/neighbour"
	"github.com/xensock/xensock/internal/socket/lane"
)

// A link's stream carries single wake bytes, messages and acknowledgements. A message is its
// byte, a big-endian 16-bit length, and JSON. An acknowledgement is its byte and a big-endian
// 64-bit count.
const (
	wakeByte    = 0
	messageByte = 1
	ackByte     = 2

	messageHeader = 3
	maxMessage    = 1<<16 - 1
	// maxLog is far more than the joins that may run at once can send.
	maxLog = 1 << 20
	// ackEvery is how many bytes of messages an end receives before it acknowledges them.
	ackEvery = 8 << 10
)

// A message is one step of a join.
type message struct {
	Join lane.ID         `json:"join"`
	Step step            `json:"step"`
	Body json.RawMessage `json:"body"`
}

func encodeMessage(join lane.ID, step step, body any) ([]byte, error) {
	encoded, err := json.Marshal(body)
	if err != nil {
		return nil, err
	}
	encoded, err = json.Marshal(message{join, step, encoded})
	if err != nil {
		return nil, err
	}
	if len(encoded) > maxMessage {
		return nil, frame.Errorf("a message of %d bytes is too long", len(encoded))
	}
	header := binary.BigEndian.AppendUint16([]byte{messageByte}, uint16(len(encoded)))
	return append(header, encoded...), nil
}

// readMessage reads what follows a message's first byte, and returns the length of all of it.
func readMessage(r io.Reader) (m *message, length int, _ error) {
	var size uint16
	if err := binary.Read(r, binary.BigEndian, &size); err != nil {
		return nil, 0, err
	}
	encoded := make([]byte, size)
	if _, err := io.ReadFull(r, encoded); err != nil {
		return nil, 0, err
	}
	m = new(message)
	if err := json.Unmarshal(encoded, m); err != nil {
		return nil, 0, frame.Errorf("a message cannot be decoded: %w", err)
	}
	return m, messageHeader + len(encoded), nil
}

// A wire carries a link's messages exactly once and in order, over one stream after another.
// Each end counts the bytes of the whole messages that it has received, and keeps those that
// it has sent until the peer's count covers them. Wake-ups are neither counted nor kept.
//
// Sending never waits, and any goroutine may send. Only the link's goroutine may call attach
// and receive.
type wire struct {
	out   atomic.Pointer[sender] // of the latest stream; it changes under mu
	wakes atomic.Uint64          // counts those that have been received

	// These belong to the link's goroutine.
	in                     *bufio.Reader
	received, acknowledged uint64

	mu     sync.Mutex // guards the fields below
	log    []byte     // the messages that the peer may lack
	logged uint64     // how many bytes were sent before those
	closed bool
}

// attach takes over a stream, and sends again what comes after the peer's count.
func (w *wire) attach(conn neighbour.Conn, peerReceived uint64) error {
	out := &sender{conn: newStream(conn)}
	w.in = bufio.NewReader(out.conn)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.out.Store(out)
	err := w.trimLocked(peerReceived)
	if err != nil || w.closed {
		out.conn.Close()
		return err
	}
	out.write(w.log)
	return nil
}

// trimLocked forgets the messages that the peer has received.
func (w *wire) trimLocked(peerReceived uint64) error {
	sent := w.logged + uint64(len(w.log))
	if peerReceived < w.logged || peerReceived > sent {
		return frame.Errorf("it counts %d bytes of messages, where %d to %d are possible", peerReceived, w.logged, sent)
	}
	w.log = append([]byte(nil), w.log[peerReceived-w.logged:]...)
	w.logged = peerReceived
	return nil
}

// cut closes the latest stream, which makes receive fail.
func (w *wire) cut() { w.out.Load().conn.Close() }

// fail is cut with a cause, which receive then returns.
func (w *wire) fail(cause error) { w.out.Load().fail(cause) }

// close is cut for all later streams too.
func (w *wire) close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.closed = true
	w.cut()
}

var wakeBytes = []byte{wakeByte}

func (w *wire) sendWake() { w.out.Load().write(wakeBytes) }

// send fails only if the message can never be delivered.
func (w *wire) send(join lane.ID, step step, body any) error {
	encoded, err := encodeMessage(join, step, body)
	if err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.log)+len(encoded) > maxLog {
		return frame.Errorf("it has left %d bytes of messages unacknowledged", len(w.log))
	}
	w.log = append(w.log, encoded...)
	w.out.Load().write(encoded)
	return nil
}

// receive returns the next message, or nil for a wake-up. An error that is not
// frame.ErrProtocol means that the stream has broken.
func (w *wire) receive() (*message, error) {
	m, err := w.read()
	if err == nil || errors.Is(err, frame.ErrProtocol) || errors.As(err, new(syscall.Errno)) {
		return m, err
	}
	// The kernel tells only one call why a stream has broken. If that was a write, a read
	// finds no more than the stream's end, or that the sender has closed it.
	return nil, cmp.Or(w.out.Load().failure(), err)
}

func (w *wire) read() (*message, error) {
	for {
		kind, err := w.in.ReadByte()
		if err != nil {
			return nil, err
		}
		switch kind {
		case wakeByte:
			w.wakes.Add(1)
			return nil, nil
		case messageByte:
			return w.receiveMessage()
		case ackByte:
			err = w.receiveAck()
		default:
			err = frame.Errorf("a message starts with byte %d", kind)
		}
		if err != nil {
			return nil, err
		}
	}
}

func (w *wire) receiveMessage() (*message, error) {
	m, length, err := readMessage(w.in)
	if err != nil {
		return nil, err
	}
	w.received += uint64(length)
	if w.received-w.acknowledged >= ackEvery {
		w.acknowledged = w.received
		w.out.Load().write(binary.BigEndian.AppendUint64([]byte{ackByte}, w.received))
	}
	return m, nil
}

func (w *wire) receiveAck() error {
	var count uint64
	if err := binary.Read(w.in, binary.BigEndian, &count); err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.trimLocked(count)
}
