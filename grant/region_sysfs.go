package grant

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/xensock/xensock/internal/base/advice"
)

// A sysfs reads what the kernel says of devices. What cannot be read counts as empty,
// since most machines lack most of it. But it remembers why it could not look, so that
// a device is not reported missing for want of a descriptor or of a permission.
type sysfs struct {
	exhausted error // the first lack of descriptors or memory
	denied    error // the first lack of permission
}

func (s *sysfs) note(err error) {
	switch {
	case advice.Exhausted(err):
		if s.exhausted == nil {
			s.exhausted = fmt.Errorf("cannot look for a region's device: %w", err)
		}
	case errors.Is(err, fs.ErrPermission):
		if s.denied == nil {
			s.denied = fmt.Errorf("cannot look for a region's device: %w", err)
		}
	}
}

// attribute reads a file. It lets the kernel resolve "..".
func (s *sysfs) attribute(dir, name string) string {
	b, err := os.ReadFile(dir + "/" + name)
	s.note(err)
	return strings.TrimSpace(string(b))
}

func (s *sysfs) list(dir string) []os.DirEntry {
	entries, err := os.ReadDir(dir)
	s.note(err)
	return entries
}
