package testkit

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
)

// A Tmpfs is a small file system that a test may fill. It is mounted in the namespace of a
// process that ends with the test, and other processes reach it through that one's root.
type Tmpfs struct {
	t   testing.TB
	dir string
}

// NewTmpfs mounts a tmpfs of so many bytes.
func NewTmpfs(t testing.TB, size int) Tmpfs {
	dir := t.TempDir()
	const script = `mount -n -t tmpfs -o "size=$1" tmpfs "$0" && echo && exec cat`
	cmd := exec.Command("unshare", "--map-root-user", "--mount", "sh", "-c", script, dir, fmt.Sprint(size))
	cmd.Stderr = os.Stderr
	in, out := Must(cmd.StdinPipe()), Must(cmd.StdoutPipe())
	Check(t, cmd.Start())
	t.Cleanup(func() { Check(t, in.Close(), cmd.Wait()) })
	Check(t, Second(bufio.NewReader(out).ReadString('\n')))
	return Tmpfs{t, fmt.Sprintf("/proc/%d/root%s", cmd.Process.Pid, dir)}
}

// SparseFile makes a file that is all one hole.
func (fs Tmpfs) SparseFile(name string, size int64) string {
	path := filepath.Join(fs.dir, name)
	Check(fs.t, os.WriteFile(path, nil, 0o600), os.Truncate(path, size))
	return path
}

// Fill takes all the room that is left.
func (fs Tmpfs) Fill() {
	filler := Must(os.OpenFile(filepath.Join(fs.dir, "filler"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600))
	defer filler.Close()
	page := make([]byte, 4096)
	for {
		_, err := filler.Write(page)
		if errors.Is(err, syscall.ENOSPC) {
			return
		}
		Check(fs.t, err)
	}
}

// MakeRoom undoes Fill.
func (fs Tmpfs) MakeRoom() { Check(fs.t, os.Remove(filepath.Join(fs.dir, "filler"))) }
