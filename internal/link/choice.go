package link

import (
	"context"
	"errors"
	"io"
	"net"
	"time"

	"github.com/xensock/xensock/internal/base/advice"
)

// A choice is the last word of a handshake between ranks: whether the link keeps
// that connection.
type choice byte

const (
	choiceKeep  choice = 'k'
	choiceDrop  choice = 'd' // another connection was kept
	choiceEnded choice = 'e' // the link is over
	choiceYours choice = 'y'
)

// choose is for the end that leads.
func (l *Link) choose(conn net.Conn) error {
	c := l.claim()
	err := say(conn, byte(c))
	if c == choiceKeep {
		l.adopt(conn)
	}
	return err
}

// obey hears the other end's choice.
func (l *Link) obey(conn net.Conn) error {
	var b [1]byte
	if _, err := io.ReadFull(conn, b[:]); err != nil {
		return err
	}
	switch choice(b[0]) {
	case choiceKeep:
		if l.claim() == choiceKeep {
			l.adopt(conn)
		}
	case choiceYours:
		if !l.leads {
			return ErrProtocol
		}
		return l.choose(conn)
	case choiceDrop:
	default:
		return errors.New("it has closed its link to us")
	}
	return nil
}

// claim reserves the link for one connection.
func (l *Link) claim() choice {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.alive.Err() != nil {
		return choiceEnded
	} else if l.claimed {
		return choiceDrop
	}
	l.claimed = true
	l.startLocked()
	return choiceKeep
}

// adopt makes the link's channel of a connection, which the caller still closes.
func (l *Link) adopt(conn net.Conn) {
	var c Channel
	err := outlastShortage(l.alive, func() (err error) {
		c, err = newPolledChannel(conn, l.node.poller)
		if advice.Exhausted(err) && l.node.spare.release() {
			c, err = newPolledChannel(conn, l.node.poller)
		}
		return err
	})
	if err != nil {
		err = advice.Explain(err)
		abort(conn, err)
		l.fail(err)
		return
	}
	if wrap := l.cfg.wrapChannel; wrap != nil {
		c = wrap(c)
	}
	l.attach(c)
}

// abort tells the peer why a connection that was chosen does not become the channel.
func abort(conn net.Conn, cause error) {
	text := cause.Error()
	header := appendFrameHeader(nil, frameAbort, 0, 0, len(text))
	_, _ = conn.Write(append(header, text...)) // the link ends either way
}

// interrupt ends conn's reads when ctx ends, until the result is
// called. The socket stays open, as it may have been chosen by then.
func interrupt(ctx context.Context, conn net.Conn) (stop func() bool) {
	return context.AfterFunc(ctx, func() { _ = conn.SetReadDeadline(time.Unix(1, 0)) })
}
