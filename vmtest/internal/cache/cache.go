// Package cache is the directory where vmtest keeps what is slow to get.
package cache

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/base/advice"
	"github.com/xensock/xensock/internal/base/syncx"
	"github.com/xensock/xensock/internal/base/typed"
)

// Dir returns the cache's absolute path, and creates it if need be.
func Dir() (string, error) {
	dir, err := typed.Path(os.Getenv("XSVM_CACHE"))
	if err != nil {
		return "", fmt.Errorf("XSVM_CACHE: %w", err)
	}
	if dir == "" {
		base, err := os.UserCacheDir()
		if err != nil {
			return "", fmt.Errorf("no cache directory: %w (set XSVM_CACHE)", err)
		}
		dir = filepath.Join(base, "xsvm")
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", fmt.Errorf("no cache directory: %w (set XSVM_CACHE to one that you can write to)", err)
	}
	return filepath.Abs(dir)
}

// Lock waits until nobody else is making the entry at path. The lock goes with
// its holder, even one that is killed.
func Lock(ctx context.Context, path string) (unlock func(), err error) {
	f, err := os.OpenFile(path+".lock", os.O_RDWR|os.O_CREATE, 0o644)
	if err != nil {
		return nil, advice.For(err, "set XSVM_CACHE to a directory that you can write to", os.ErrPermission, unix.EROFS, unix.ENOSPC, unix.EDQUOT)
	}
	// A blocking flock could not be cancelled.
	for {
		err := unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if err == nil {
			return func() { f.Close() }, nil
		}
		if !errors.Is(err, unix.EWOULDBLOCK) {
			f.Close()
			return nil, fmt.Errorf("locking %s: %w", f.Name(), err)
		}
		if !syncx.Sleep(ctx, 100*time.Millisecond) {
			f.Close()
			return nil, context.Cause(ctx)
		}
	}
}

// Fill makes the directory dir unless it exists, so that it appears whole or
// not at all. build gets two empty directories: scratch, which is thrown away,
// and ready, which becomes dir.
func Fill(ctx context.Context, dir string, build func(scratch, ready string) error) error {
	if _, err := os.Stat(dir); err == nil {
		return nil
	}
	unlock, err := Lock(ctx, dir)
	if err != nil {
		return err
	}
	defer unlock()
	if _, err := os.Stat(dir); err == nil {
		return nil
	}

	// The name is fixed, so that this clears up after a run that was killed.
	partial := dir + ".partial"
	if err := os.RemoveAll(partial); err != nil {
		return err
	}
	defer os.RemoveAll(partial)
	scratch, ready := filepath.Join(partial, "scratch"), filepath.Join(partial, "ready")
	for _, d := range []string{scratch, ready} {
		if err := os.MkdirAll(d, 0o755); err != nil {
			return err
		}
	}
	if err := build(scratch, ready); err != nil {
		return err
	}
	return os.Rename(ready, dir)
}
