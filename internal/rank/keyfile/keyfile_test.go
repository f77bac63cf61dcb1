package keyfile

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
)

func TestAllWhoStartAtOnceGetOneKey(t *testing.T) {
	home := t.TempDir()
	keys := make([]Key, 16)
	var steps []func() error
	for i := range keys {
		steps = append(steps, func() (err error) {
			keys[i], err = InHome(home)
			return err
		})
	}
	Check(t, Together(steps...))
	if len(slices.Compact(keys)) != 1 {
		t.Errorf("got %q", keys)
	}
	if files := Must(os.ReadDir(home)); len(files) != 1 || Must(files[0].Info()).Mode() != 0o600 {
		t.Errorf("the directory has %v", files)
	}
	if other := Must(InHome(t.TempDir())); other.Secret == keys[0].Secret {
		t.Error("two homes have the same key")
	}
}

func TestAnUnsafeFileIsAnError(t *testing.T) {
	for want, spoil := range map[string]func(path string) error{
		"mode 0640":          func(path string) error { return os.Chmod(path, 0o640) },
		"mode 0602":          func(path string) error { return os.Chmod(path, 0o602) },
		"has 5 bytes":        func(path string) error { return os.WriteFile(path, []byte("short\n"), 0o600) },
		"belongs to user 1,": func(path string) error { return os.Chown(path, 1, 1) },
		"not a regular file": func(path string) error {
			return errors.Join(os.Rename(path, path+".real"), os.Symlink(path+".real", path))
		},
	} {
		t.Run(want, func(t *testing.T) {
			home := t.TempDir()
			err := spoil(Must(InHome(home)).Path)
			if errors.Is(err, os.ErrPermission) {
				t.Skip("only root can give a file away")
			}
			Check(t, err)
			if _, err := InHome(home); err == nil || errors.Is(err, ErrUnavailable) || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestHomesThatCanHaveNoKey(t *testing.T) {
	// Only root can give a directory away, and only others cannot write their own.
	foreign, readOnly := t.TempDir(), t.TempDir()
	homes := []string{"", ".", filepath.Join(t.TempDir(), "missing")}
	if os.Geteuid() == 0 {
		Check(t, os.Chown(foreign, 1, 1))
		homes = append(homes, foreign)
	} else {
		Check(t, os.Chmod(readOnly, 0o500))
		homes = append(homes, readOnly)
	}
	for _, home := range homes {
		if key, err := InHome(home); !errors.Is(err, ErrUnavailable) {
			t.Errorf("%q: got %q, %v", home, key.Path, err)
		}
	}
}
