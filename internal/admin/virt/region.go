package virt

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"syscall"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/base/advice"
)

const (
	// shmDir is the only place where libvirt looks for an ivshmem device's file.
	shmDir = "/dev/shm"

	DefaultGroup = "default"
	DefaultSize  = 64 << 20

	groupPattern = `[a-z_][a-z0-9_-]{0,31}`
)

var (
	groupName = regexp.MustCompile(`^` + groupPattern + `$`)
	// A file's name is all that marks a device in a domain's XML as xensock's, so
	// it carries the version. The random part differs between hosts, which keeps
	// a guest that is migrated with its device off the destination's region.
	regionPath = regexp.MustCompile(`^` + shmDir + `/xensock-v1-[0-9a-f]{16}-(` + groupPattern + `)$`)
)

// CheckGroup says whether a name can be that of a group of domains.
func CheckGroup(name string) error {
	if !groupName.MatchString(name) {
		return fmt.Errorf("%q cannot name a group: use up to 32 of a-z, 0-9, _ and -, and start with a letter", name)
	}
	return nil
}

func newPath(group string) string {
	var token [8]byte
	rand.Read(token[:])
	return fmt.Sprintf("%s/xensock-v1-%x-%s", shmDir, token, group)
}

// groupOf returns "" for a file that xsctl did not name.
func groupOf(path string) string {
	if m := regionPath.FindStringSubmatch(path); m != nil {
		return m[1]
	}
	return ""
}

// A Region is all that it takes to create a group's file again.
type Region struct {
	Group  string       `json:"group"`
	Path   string       `json:"path"`
	Device grant.Device `json:"device"`
	Size   int64        `json:"size_bytes"`
	Owner
	Mode Mode `json:"mode"`
	// Kept is set once the region may have guests that libvirt does not know.
	Kept bool `json:"kept"`
}

func (r Region) opensTo(o Owner) bool {
	return o.UID == 0 || o.UID == r.UID || o.GID == r.GID && r.Mode&0o060 == 0o060 || r.Mode&0o006 == 0o006
}

func (r Region) exists() bool {
	_, err := os.Lstat(r.Path)
	return err == nil
}

// create makes the file if it is missing, and sets its owner and mode.
func (r Region) create() (created bool, err error) {
	// Anyone can put a file or a link into /dev/shm before we do.
	const flags = os.O_RDWR | syscall.O_NOFOLLOW | syscall.O_NONBLOCK
	file, err := os.OpenFile(r.Path, flags|os.O_CREATE|os.O_EXCL, 0o600)
	fresh := err == nil
	if errors.Is(err, fs.ErrExist) {
		file, err = os.OpenFile(r.Path, flags, 0)
		err = advice.For(err, "if xsctl did not make that file, delete it", fs.ErrPermission, syscall.ELOOP, syscall.EISDIR, syscall.ENXIO)
	}
	if err != nil {
		return false, advice.Explain(fmt.Errorf("cannot open the region of group %s: %w", r.Group, err))
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return false, err
	}
	stat := info.Sys().(*syscall.Stat_t)
	if uid := int(stat.Uid); !info.Mode().IsRegular() || stat.Nlink != 1 || uid != r.UID && uid != os.Geteuid() {
		return false, fmt.Errorf("%s is not a plain file of user %d with one name, and was left alone (delete it, and run this again)", r.Path, r.UID)
	}
	if created, err = grant.CreateRegionFor(r.Device, r.Path, r.Size, 0o600); err == nil {
		if err = errors.Join(file.Chown(r.UID, r.GID), file.Chmod(fs.FileMode(r.Mode))); err != nil {
			err = advice.For(fmt.Errorf("cannot give the region to %v: %w", r.Owner, err), "run xsctl as root", fs.ErrPermission)
		}
	}
	if err != nil && fresh {
		err = errors.Join(err, os.Remove(r.Path))
	}
	return created && err == nil, err
}
