package grant

import "errors"

var (
	// ErrDrained means that this guest is to do without a back end for now, as
	// before a migration. Pages that are open stay usable, and should be closed.
	ErrDrained = errors.New("this guest is drained")
	// ErrLost means that a back end's pages are no longer the ones that its peers
	// see. Nothing that is read from them can be believed.
	ErrLost = errors.New("the shared memory is gone")
)

// Standing returns nil while a back end is fit for use, and else an error that
// wraps [ErrDrained] or [ErrLost]. Either is cured only by opening it anew. A
// program that holds pages for long should ask about once a second.
func Standing(b Backend) error {
	if t, ok := b.(interface{ standing() error }); ok {
		return t.standing()
	}
	return nil
}
