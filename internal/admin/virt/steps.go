package virt

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

const pollEvery = 200 * time.Millisecond

// A step is one change, and the way back.
type step struct {
	what     string // as in "cannot ..."
	do, undo func() error
}

// apply takes all the steps, or undoes those that it took. A step is not cut
// short when ctx ends, since nobody could then say whether it had happened.
func apply(ctx context.Context, steps []step) error {
	for i, s := range steps {
		err := context.Cause(ctx)
		if err == nil {
			err = s.do()
		}
		if err == nil {
			continue
		}
		var stuck []error
		for _, taken := range slices.Backward(steps[:i]) {
			if err := taken.undo(); err != nil {
				stuck = append(stuck, fmt.Errorf("not undone: %s: %w", taken.what, err))
			}
		}
		if i > 0 && stuck == nil {
			return fmt.Errorf("cannot %s: %w; the steps before it were undone", s.what, err)
		}
		return errors.Join(fmt.Errorf("cannot %s: %w", s.what, err), errors.Join(stuck...))
	}
	return nil
}
