// Package keyfile keeps a random secret in a file that only its user can read,
// and creates that on first use. It trusts root and the file system, and no
// other user. [Secret] reads the contents of any key file.
package keyfile

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/xensock/xensock/internal/base/advice"
)

// A Key is a secret, and the file that holds it.
type Key struct{ Secret, Path string }

// ErrUnavailable means that there is no file, and that none can be created.
var ErrUnavailable = errors.New("no key file can be created")

const minLength = 16

// InHome returns the key in a home directory.
func InHome(home string) (Key, error) {
	if !filepath.IsAbs(home) {
		return Key{}, fmt.Errorf("%w: HOME is %q", ErrUnavailable, home)
	}
	info, err := os.Stat(home)
	if err != nil {
		return Key{}, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	// Under sudo, HOME may be another user's, who could not read root's file.
	if owner(info) != os.Geteuid() {
		return Key{}, fmt.Errorf("%w: the home directory %s belongs to user %d, and this is user %d", ErrUnavailable, home, owner(info), os.Geteuid())
	}
	return load(filepath.Join(home, ".xensock.key"))
}

// OnHost returns the key that the user has on this host, until it boots again.
func OnHost() (Key, error) {
	return load(fmt.Sprintf("/dev/shm/xensock-%d.key", os.Geteuid()))
}

func owner(info fs.FileInfo) int { return int(info.Sys().(*syscall.Stat_t).Uid) }

func load(path string) (Key, error) {
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		err = create(path)
		if advice.OutOfDescriptors(err) {
			// That is no fault of the directory, so another will not do instead.
			return Key{}, fmt.Errorf("cannot create the key file: %w", err)
		} else if err != nil {
			return Key{}, fmt.Errorf("%w: %w", ErrUnavailable, err)
		}
		info, err = os.Lstat(path)
	}
	switch {
	case err != nil:
		return Key{}, fmt.Errorf("cannot read the key file: %w", err)
	case owner(info) != os.Geteuid():
		return Key{}, fmt.Errorf("the key file %s belongs to user %d, and this is user %d: have it removed", path, owner(info), os.Geteuid())
	case !info.Mode().IsRegular():
		return Key{}, fmt.Errorf("the key file %s is not a regular file: remove it, and a new one is made", path)
	case info.Mode().Perm()&0o077 != 0:
		return Key{}, fmt.Errorf("the key file %s has mode %04o, which lets other users in: remove it, or chmod 600 it if none has read it", path, info.Mode().Perm())
	}
	content, err := os.ReadFile(path)
	if err != nil {
		return Key{}, fmt.Errorf("cannot read the key file: %w", err)
	}
	secret := string(Secret(content))
	if len(secret) < minLength {
		return Key{}, fmt.Errorf("the key in %s has %d bytes, and needs %d: remove the file, and a new one is made", path, len(secret), minLength)
	}
	return Key{secret, path}, nil
}

// create links a finished file into place. Of several processes that do so at
// once, on any hosts, one wins, and none sees a part of its key.
func create(path string) error {
	draft, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	_, err = fmt.Fprintln(draft, rand.Text())
	if err := errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	if err := os.Link(draft.Name(), path); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}
