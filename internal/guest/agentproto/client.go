package agentproto

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"
)

// ErrLost means that the stream ended before the command did.
var ErrLost = errors.New("lost contact with the guest")

// Stdio is a command's standard streams. A nil one is /dev/null.
type Stdio struct {
	In       io.Reader
	Out, Err io.Writer
}

// Run runs a command over the stream that dial opens, and returns its exit
// status as a shell would report it.
//
// When ctx ends, Run stops the command and waits for it, but not for ever: the
// guest may be paused, or a writer stuck.
func Run(ctx context.Context, dial func() (io.ReadWriteCloser, error), req Request, stdio Stdio) (int, error) {
	if ctx.Err() != nil {
		return 0, context.Cause(ctx)
	}
	c := client{stdio: stdio, mayWrite: make(chan struct{}, 1), abandoned: make(chan struct{})}
	c.mayWrite <- struct{}{}

	var status int
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		status, err = c.run(ctx, dial, req)
	}()
	select {
	case <-done:
		if ctx.Err() == nil {
			return status, err
		}
	case <-ctx.Done():
		select {
		case <-done:
		case <-time.After(killDelay + time.Second):
			c.abandon()
		}
	}
	return 0, context.Cause(ctx)
}

type client struct {
	stdio Stdio
	// mayWrite holds a token while nobody is writing to stdio. It is a lock
	// that can be waited for with a time limit.
	mayWrite  chan struct{}
	abandoned chan struct{}
}

func (c *client) run(ctx context.Context, dial func() (io.ReadWriteCloser, error), req Request) (int, error) {
	conn, err := dial()
	if err != nil {
		return 0, fmt.Errorf("%w: %w", ErrLost, err)
	}
	defer conn.Close()
	ch := newCodec(conn)
	if err := ch.send(message{Kind: kindStart, Request: req}); err != nil {
		return 0, fmt.Errorf("%w: %w", ErrLost, err)
	}
	// If this cannot be sent, receiving fails too.
	stop := func() { _ = ch.send(message{Kind: kindStop}) }
	defer context.AfterFunc(ctx, stop)()

	acked := make(chan struct{}, 1)
	defer close(acked)
	inputErr := make(chan error, 1)
	go func() {
		if err := sendInput(ch, c.stdio.In, acked); err != nil {
			inputErr <- fmt.Errorf("reading the command's input: %w", err)
		}
		_ = ch.send(message{Kind: kindStdinEnd})
	}()

	var outputErr error
	for {
		m, err := ch.receive()
		if err != nil {
			return 0, fmt.Errorf("%w: %w", ErrLost, err)
		}
		switch m.Kind {
		case kindStdinTaken:
			acked <- struct{}{}
		case kindStdout, kindStderr:
			if outputErr != nil {
				continue
			}
			if err := c.write(m); err != nil {
				outputErr = fmt.Errorf("writing the command's output: %w", err)
				stop()
			}
		case kindExit:
			select {
			case err := <-inputErr:
				return m.Status, errors.Join(err, outputErr)
			default:
				return m.Status, outputErr
			}
		}
	}
}

func (c *client) write(m message) error {
	w := c.stdio.Out
	if m.Kind == kindStderr {
		w = c.stdio.Err
	}
	if w == nil {
		return nil
	}
	select {
	case <-c.abandoned:
		return nil
	case <-c.mayWrite:
	}
	_, err := w.Write(m.Data)
	c.mayWrite <- struct{}{}
	return err
}

// abandon stops all writing to stdio, so that Run may return while the command has not ended.
// It does so by taking the token and keeping it.
func (c *client) abandon() {
	close(c.abandoned)
	select {
	case <-c.mayWrite:
	case <-time.After(100 * time.Millisecond):
	}
}

// sendInput forwards r until it ends or the command does. It reports only r's
// errors.
func sendInput(ch *codec, r io.Reader, acked <-chan struct{}) error {
	if r == nil {
		return nil
	}
	buf := make([]byte, chunkSize)
	for {
		n, err := r.Read(buf)
		if n > 0 {
			if ch.send(message{Kind: kindStdin, Data: buf[:n]}) != nil {
				return nil
			}
			if _, running := <-acked; !running {
				return nil
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}
