package pair

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/xensock/xensock/btl"
	"github.com/xensock/xensock/modex"
)

// Two ends that a remote shell joins talk in notes, on its standard input and output:
//
//	remote → local   greeting
//	local → remote   request
//	both ways        the rank's card
//
// A note is a line with its sender's mark and then JSON. Other lines, such as those of a
// login script, are skipped. The local end closes the input to end the remote one.
const (
	localMark  = "xensock-local "
	remoteMark = "xensock-remote "
	// notesVersion also stands for the work that the two ends do together.
	notesVersion = 1
	maxLine      = 2 * modex.MaxCard
)

type greeting struct{ Version int }

type request struct {
	MCA     btl.MCA
	Timeout time.Duration
}

var errHungUp = errors.New("the other end has hung up")

// A correspondent sends and receives one end's notes.
type correspondent struct {
	out  io.Writer
	mark string
	// notes has the other end's, and is closed after the last.
	notes chan []byte
	// ended is closed when the input has ended.
	ended chan struct{}
}

// correspond reads in until that ends.
func correspond(in io.Reader, out io.Writer, ownMark, otherMark string) *correspondent {
	const notesEachWay = 2
	c := &correspondent{out: out, mark: ownMark, notes: make(chan []byte, notesEachWay), ended: make(chan struct{})}
	go func() {
		defer close(c.ended)
		defer close(c.notes)
		lines := bufio.NewScanner(in)
		lines.Buffer(nil, maxLine)
		for lines.Scan() {
			_, note, marked := bytes.Cut(lines.Bytes(), []byte(otherMark))
			if marked && len(c.notes) < cap(c.notes) {
				c.notes <- bytes.Clone(note)
			}
		}
	}()
	return c
}

func (c *correspondent) send(note any) error {
	text, err := json.Marshal(note)
	if err != nil {
		return err
	}
	if _, err := fmt.Fprintf(c.out, "%s%s\n", c.mark, text); err != nil {
		return fmt.Errorf("%w: %w", errHungUp, err)
	}
	return nil
}

func (c *correspondent) receive(ctx context.Context, note any) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case text, open := <-c.notes:
		if !open {
			return errHungUp
		}
		if err := json.Unmarshal(text, note); err != nil {
			return fmt.Errorf("the other end's note is damaged: %w", err)
		}
		return nil
	}
}

// config returns how this end joins the job of two. The cards hold the secrets that the link
// proves, and nobody but the two ends sees them, so no other process can stand in for either.
func (c *correspondent) config(rank int, mca btl.MCA) btl.Config {
	exchange := func(ctx context.Context, card []byte) ([][]byte, error) {
		if err := c.send(card); err != nil {
			return nil, err
		}
		cards := make([][]byte, 2)
		cards[rank] = card
		err := c.receive(ctx, &cards[1-rank])
		return cards, err
	}
	// A link's warnings only repeat the reason for its path.
	return btl.Config{Rank: rank, Size: 2, MCA: mca, Exchange: exchange, Log: io.Discard}
}
