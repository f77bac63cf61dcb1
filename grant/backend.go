package grant

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"slices"
)

var (
	errClosed = explain(fs.ErrClosed, "the back end is closed")
	errStale  = explain(fs.ErrNotExist, "the ticket names no open offer of that size: it was withdrawn, used already, or never made")
)

// explained is an error that matches its cause without repeating its words.
type explained struct {
	cause error
	text  string
}

func explain(cause error, format string, args ...any) error {
	return &explained{cause, fmt.Sprintf(format, args...)}
}

func (e *explained) Error() string { return e.text }
func (e *explained) Unwrap() error { return e.cause }

// withCure adds advice to an error, unless cure is empty.
func withCure(err error, cure string) error {
	if cure == "" {
		return err
	}
	return fmt.Errorf("%w (%s)", err, cure)
}

// checkRequest rejects the arguments that no back end takes in Offer or Map.
func checkRequest(self, peer Identity, size int) error {
	if size <= 0 || size%PageSize != 0 {
		return fmt.Errorf("cannot share %d bytes: the size must be a positive multiple of %d", size, PageSize)
	}
	if peer.Kind != self.Kind || peer.Scope != self.Scope {
		return fmt.Errorf("the peer is out of reach: it uses %v %x, and this process %v %x", peer.Kind, peer.Scope, self.Kind, self.Scope)
	}
	return nil
}

// digest hashes the concatenation of parts. It is part of the region's format.
func digest(parts ...[]byte) [sha256.Size]byte { return sha256.Sum256(slices.Concat(parts...)) }
