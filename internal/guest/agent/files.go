package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/guest/agentproto"
)

// mountAll completes what the initramfs began, which is the host's root with
// /dev and /run on top.
func mountAll(role agentproto.Role, workDir string) error {
	for _, m := range []struct{ kind, dir, options string }{
		{"proc", "/proc", ""},
		{"sysfs", "/sys", ""},
		{"cgroup2", "/sys/fs/cgroup", ""}, // for xsctl relay
		{"devpts", "/dev/pts", "ptmxmode=0666"},
		{"tmpfs", "/dev/shm", "mode=1777"},
	} {
		if err := mount(m.kind, m.dir, m.kind, 0, m.options); err != nil {
			return err
		}
	}
	for link, target := range map[string]string{
		"/dev/fd":     "/proc/self/fd",
		"/dev/stdin":  "/proc/self/fd/0",
		"/dev/stdout": "/proc/self/fd/1",
		"/dev/stderr": "/proc/self/fd/2",
	} {
		if err := os.Symlink(target, link); err != nil {
			return err
		}
	}
	if portable() {
		return nil // its root is a private copy, and needs no overlays
	}
	if err := overlay("/etc", 0o755); err != nil {
		return err
	}
	if err := overlay("/tmp", 0o777|fs.ModeSticky); err != nil {
		return err
	}
	// Xen's tools keep their state there. This must not cover the working directory.
	if role == agentproto.Dom0 {
		if err := overlay("/var", 0o755); err != nil {
			return err
		}
	}
	// With cache=mmap every read and write goes to the host, as with no cache,
	// but programs load with read-ahead and files can be mapped for writing.
	if err := mount(agentproto.WorkTag, workDir, "9p", 0, role.MountOptions()+",cache=mmap"); err != nil {
		return err
	}
	// A user's first access attaches to the server. If two processes make theirs at
	// once, the kernel may tell one of them that the directory does not exist.
	_, err := os.Stat(workDir)
	return err
}

// overlay makes dir writable for this guest alone, with the host's files still
// in view.
func overlay(dir string, mode fs.FileMode) error {
	upper := filepath.Join(agentproto.RunDir, "upper", dir)
	work := filepath.Join(agentproto.RunDir, "work", dir)
	if err := makeDirs(upper, work); err != nil {
		return err
	}
	if err := os.Chmod(upper, mode); err != nil {
		return err
	}
	return mount("overlay", dir, "overlay", 0, fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s", dir, upper, work))
}

func makeDirs(dirs ...string) (err error) {
	for _, dir := range dirs {
		err = errors.Join(err, os.MkdirAll(dir, 0o755))
	}
	return err
}

func mount(source, dir, kind string, flags uintptr, options string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if err := unix.Mount(source, dir, kind, flags, options); err != nil {
		return fmt.Errorf("mounting %s on %s: %w", source, dir, err)
	}
	return nil
}

// installTools writes the stand-in for ssh, and a modprobe that finds the guest
// kernel's modules although the host's /lib/modules lacks them.
func installTools(modules string) error {
	var uts unix.Utsname
	if err := unix.Uname(&uts); err != nil {
		return err
	}
	tree := filepath.Join(agentproto.RunDir, "lib/modules", unix.ByteSliceToString(uts.Release[:]))
	if err := makeDirs(agentproto.ToolDir, filepath.Dir(tree)); err != nil {
		return err
	}
	if err := os.Symlink(modules, tree); err != nil {
		return err
	}
	// Versions of kmod differ on which of the two they look in.
	if err := os.Symlink(".", agentproto.RunDir+"/usr"); err != nil {
		return err
	}
	const modprobe = agentproto.ToolDir + "/modprobe"
	for path, command := range map[string]string{
		agentproto.RshPath: agentproto.RunDir + "/xsvm rsh",
		modprobe:           "/sbin/modprobe -d " + agentproto.RunDir,
	} {
		if err := os.WriteFile(path, []byte("#!/bin/sh\nexec "+command+" \"$@\"\n"), 0o755); err != nil {
			return err
		}
	}
	// The kernel loads modules on demand too, as for "ip link add type bridge".
	return os.WriteFile("/proc/sys/kernel/modprobe", []byte(modprobe), 0)
}

// replaceFile does not follow a symbolic link at path, which could lead into
// the read-only root.
func replaceFile(path, content string) error {
	if err := os.WriteFile(path+".new", []byte(content), 0o644); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

// addComponents makes it look, in this guest alone, as if each component had been
// installed into its Open MPI. A search path would not do, because every Open MPI
// reads the same variable for it, and a component fits only one.
func addComponents(components map[string][]string) error {
	for dir, files := range components {
		// A portable guest carries only the system's Open MPI, and the first build.
		if portable() && (!exists(dir) || !exists(files[0])) {
			continue
		}
		if err := addFiles(dir, files); err != nil {
			return fmt.Errorf("adding components to %s: %w", dir, err)
		}
	}
	return nil
}

// addFiles covers dir with a directory of links to what it held, and mounts the files
// there, in place of any of the same name. An overlay would be simpler, but a Xen guest
// may have as many layers there as the kernel allows.
func addFiles(dir string, files []string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	original := filepath.Join(agentproto.RunDir, "covered", dir)
	if err := mount(dir, original, "", unix.MS_BIND, ""); err != nil {
		return err
	}
	if err := mount("tmpfs", dir, "tmpfs", 0, "mode=755"); err != nil {
		return err
	}
	// A link would be of no use to a user who cannot enter the file's own directory.
	for _, file := range files {
		target := filepath.Join(dir, filepath.Base(file))
		if err := os.WriteFile(target, nil, 0o644); err != nil {
			return err
		}
		if err := unix.Mount(file, target, "", unix.MS_BIND, ""); err != nil {
			return fmt.Errorf("mounting %s: %w", file, err)
		}
	}
	for _, entry := range entries {
		err := os.Symlink(filepath.Join(original, entry.Name()), filepath.Join(dir, entry.Name()))
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}
