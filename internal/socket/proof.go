package socket

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/xensock/xensock/internal/sys/tcpstate"
)

// A join must show that the process at the link's other end is the one at the connection's.
// The connection's addresses are the same at both ends, and:
//
//   - In one kernel, the link's peer is root or the owner of the connection's other socket.
//     Between guests, the link runs between the connection's two IP addresses, and the
//     dialer knows the timestamp in the SYN that the acceptor has received, or has a key.
//   - Each end knows the first bytes that the other has read.

// A prefix is the first bytes that went over TCP in one direction. Its half's mu guards it.
type prefix struct {
	bytes  [64]byte
	length int
}

func (f *prefix) isFull() bool { return f.length == len(f.bytes) }

// record takes the bytes at a position of the stream, and returns how many it has added.
// It adds none after a gap, which is left by a program that uses the descriptor itself.
func (f *prefix) record(position uint64, p []byte) int {
	if position != uint64(f.length) {
		return 0
	}
	n := copy(f.bytes[f.length:], p)
	f.length += n
	return n
}

func (f *prefix) takeBack(n int) { f.length -= n }

func (h *half) copyPrefix() prefix {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.prefix
}

// A challenge asks for proof of the first bytes that the peer has written.
type challenge struct {
	Length int    `json:"length"`
	Nonce  string `json:"nonce"`
}

var errWrongProof = errors.New("the two ends have not seen the same bytes, as if a proxy stood between them")

func (ch challenge) digest(f prefix, byDialer bool) []byte {
	mac := hmac.New(sha256.New, []byte(ch.Nonce))
	fmt.Fprint(mac, byDialer)
	mac.Write(f.bytes[:ch.Length])
	return mac.Sum(nil)
}

// maxLengths is for how many different lengths an acceptor proves its first bytes to
// claimants who have proved nothing. Each such proof lets a claimant search for a few more of
// the bytes, but a second one of the same length tells nothing new.
const maxLengths = 3

// lengths are those of the challenges in a connection's claims.
type lengths []int

// add reports false if the length would be one too many.
func (ls *lengths) add(length int) bool {
	if length == 0 || slices.Contains(*ls, length) {
		return true
	}
	if len(*ls) >= maxLengths {
		return false
	}
	*ls = append(*ls, length)
	return true
}

// challengeLength keeps the dialer's claims within maxLengths. The acceptor may have answered
// any claim that has failed, as when the answer came late or the link ended.
func (j *joiner) challengeLength(read int) int {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.asked.add(read) {
		return read
	}
	return slices.Max(j.asked)
}

// forgetChallenges lets the next challenge cover all the first bytes again. It follows a join,
// and also a wrong proof, so that a false acceptor gets no second guess at a shorter one.
func (j *joiner) forgetChallenges() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.asked = nil
}

// challenge returns a new challenge for the peer, and the proof that it must give.
func (c *Conn) challenge() (ch challenge, want []byte) {
	read := c.reader.copyPrefix()
	ch = challenge{read.length, rand.Text()}
	if c.dialer != nil {
		ch.Length = c.dialer.challengeLength(read.length)
	}
	return ch, ch.digest(read, c.dialer == nil)
}

func (c *Conn) prove(ch challenge) ([]byte, error) {
	written := c.writer.copyPrefix()
	if ch.Length < 0 || ch.Length > written.length {
		return nil, fmt.Errorf("%w, or the first were written through SyscallConn", errWrongProof)
	}
	return ch.digest(written, c.dialer != nil), nil
}

func checkProof(got, want []byte) error {
	if !hmac.Equal(got, want) {
		return errWrongProof
	}
	return nil
}

// checkPeer returns an error unless the kernel, or the network, places the link's peer at
// the other end of the connection.
func (l *link) checkPeer(c *Conn) error {
	if !l.peer.SameKernel {
		if l.peer.Own != c.ends.Local.Addr() || l.peer.Peer != c.ends.Remote.Addr() {
			return errors.New("the link and the connection have different addresses")
		}
		return nil
	}
	owner, err := tcpstate.Owner(c.ends.Remote, c.ends.Local)
	if err != nil {
		return fmt.Errorf("cannot tell who owns the connection's other end: %w (it may be closed, or the kernel may lack the tcp_diag module)", err)
	} else if l.peer.UID != owner && l.peer.UID != 0 {
		return fmt.Errorf("user %d speaks for a connection of user %d", l.peer.UID, owner)
	}
	return nil
}

// checkUsable returns an error unless the connection is one whose bytes may bypass the kernel.
func (c *Conn) checkUsable() (err error) {
	err = errClosed
	c.control(func(fd int) {
		switch {
		case tcpstate.Poll(fd).Broken:
		case !tcpstate.IsPlainTCP(fd):
			err = errors.New("the connection uses Multipath TCP or kernel TLS")
		default:
			err = nil
		}
	})
	return err
}

// A synWindow is the range in which the timestamp of a dialer's SYN lies.
type synWindow struct {
	Earliest tcpstate.Timestamp `json:"earliest"`
	Length   uint32             `json:"length"` // in milliseconds
}

const (
	// synSlack covers the rounding of the kernel's clock.
	synSlack = 3 * time.Millisecond
	// longestSYNWindow is a little more than the time for which Linux repeats a SYN.
	longestSYNWindow = 130 * time.Second
)

// synWindow returns nil if the connection has no timestamps.
func (j *joiner) synWindow() (w *synWindow) {
	j.conn.control(func(fd int) {
		before := now()
		clock, ok := tcpstate.Clock(fd)
		after := now()
		if !ok {
			return
		}
		newest := before - j.connected - synSlack
		oldest := min(after-j.began+synSlack, newest+longestSYNWindow)
		w = &synWindow{clock - tcpstate.Timestamp(oldest.Milliseconds()), uint32((oldest - newest).Milliseconds())}
	})
	return w
}

func (w *synWindow) contains(t tcpstate.Timestamp) bool {
	return int64(w.Length) <= longestSYNWindow.Milliseconds() && uint32(t-w.Earliest) <= w.Length
}
