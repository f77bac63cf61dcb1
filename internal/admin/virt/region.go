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

// groupOf returns the group in a region's path, or "" for a file that xsctl did not name.
func groupOf(path string) string {
	if m := regionPath.FindStringSubmatch(path); m != nil {
		return m[1]
	}
	return ""
}

// A Region has all that it takes to create a group's file again, as after a reboot.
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

// opensTo reports whether a user may read and write the file, leaving supplementary groups
// aside.
func (r Region) opensTo(o Owner) bool {
	return o.UID == 0 || o.UID == r.UID || o.GID == r.GID && r.Mode&0o060 == 0o060 || r.Mode&0o006 == 0o006
}

func (r Region) exists() bool {
	_, err := os.Lstat(r.Path)
	return err == nil
}

// files returns the region's path, and that of its interlock if it has one.
func (r Region) files() []string {
	if isMemory(r.Device) {
		return []string{r.Path, r.InterlockPath()}
	}
	return []string{r.Path}
}

func (r Region) removeFiles() error {
	for _, path := range r.files() {
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// create makes the files that are missing, and sets their owner and mode. It reports whether
// the region's own file is new.
func (r Region) create() (created bool, err error) {
	err = r.setUpFile(r.Path, func(*os.File) (err error) {
		created, err = grant.CreateRegionFor(r.Device, r.Path, r.Size, 0o600)
		return err
	})
	if err == nil && isMemory(r.Device) {
		err = r.createInterlock()
	}
	return created && err == nil, err
}

// setUpFile opens or creates one of the region's files, calls fill, and sets the file's owner,
// mode and label. If that fails, a file that it has created is deleted.
func (r Region) setUpFile(path string, fill func(*os.File) error) error {
	// Anyone can put a file or a link into /dev/shm before we do.
	const flags = os.O_RDWR | syscall.O_NOFOLLOW | syscall.O_NONBLOCK
	file, err := os.OpenFile(path, flags|os.O_CREATE|os.O_EXCL, 0o600)
	fresh := err == nil
	if errors.Is(err, fs.ErrExist) {
		file, err = os.OpenFile(path, flags, 0)
		err = advice.For(err, "if xsctl did not make that file, delete it", fs.ErrPermission, syscall.ELOOP, syscall.EISDIR, syscall.ENXIO)
	}
	if err != nil {
		return advice.Explain(fmt.Errorf("cannot open the region of group %s: %w", r.Group, err))
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	stat := info.Sys().(*syscall.Stat_t)
	if uid := int(stat.Uid); !info.Mode().IsRegular() || stat.Nlink != 1 || uid != r.UID && uid != os.Geteuid() {
		return fmt.Errorf("%s is not a plain file of user %d with one name, and was left alone (delete it, and run this again)", path, r.UID)
	}
	err = fill(file)
	if err == nil {
		if err = errors.Join(file.Chown(r.UID, r.GID), file.Chmod(fs.FileMode(r.Mode))); err != nil {
			err = advice.For(fmt.Errorf("cannot give the region to %v: %w", r.Owner, err), "run xsctl as root", fs.ErrPermission)
		}
	}
	if err == nil {
		err = hostSELinux.label(file)
	}
	if err != nil && fresh {
		err = errors.Join(err, os.Remove(path))
	}
	return err
}
