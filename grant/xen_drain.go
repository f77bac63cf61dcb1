package grant

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/xensock/xensock/internal/sys/xen"
)

// DrainXen asks this guest to stop using grants. From then on [OpenXen] and
// [Standing] give [ErrDrained], until [ResumeXen] or until the guest has been
// restored or migrated. The error wraps [ErrAbsent] if this is no Xen domain.
func DrainXen() error {
	return withStore(func(s *xen.Store) error { return s.Write(xen.DrainedKey, "1") })
}

// ResumeXen undoes [DrainXen]. It is no error if the guest was not drained.
func ResumeXen() error {
	return withStore(func(s *xen.Store) error {
		if err := s.Remove(xen.DrainedKey); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	})
}

func withStore(do func(*xen.Store) error) error {
	if !xen.Present() {
		return errNotXen
	}
	store, err := xen.OpenStore()
	if err != nil {
		return err
	}
	defer store.Close()
	return do(store)
}

func checkXenDrain(store *xen.Store) error {
	if _, err := store.Read(xen.DrainedKey); err != nil {
		return nil
	}
	return fmt.Errorf("%w, as for a migration, and does without Xen's grants (xsctl resume ends that)", ErrDrained)
}

// standing takes a xenstore that does not answer for no news.
func (b *xenBackend) standing() error {
	store, err := b.Store()
	if err != nil {
		return nil
	}
	if now, err := store.Self(); err == nil && now != b.self {
		return fmt.Errorf("%w: this guest was domain %d and is now %d, so it was restored or migrated with grants in use (run xsctl drain in it first)", ErrLost, b.self, now)
	}
	return checkXenDrain(store)
}
