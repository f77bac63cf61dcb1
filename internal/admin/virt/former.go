package virt

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/grant"
)

// A resize leaves a group with two files, of which the record names only one. The other is a
// former region: the old one while guests still run with it, or the new one if the command was
// killed early. Before it creates anything, a resize puts an empty marker for each of the two
// into the store, so that Sweep can delete whichever is left over.

const markerSuffix = ".former"

func (s Store) marker(path string) string {
	return filepath.Join(string(s), filepath.Base(path)+markerSuffix)
}

func (s Store) mark(regions ...Region) (err error) {
	for _, r := range regions {
		err = errors.Join(err, replaceFile(s.marker(r.Path), nil, 0o600))
	}
	return err
}

// marked returns the paths that have markers.
func (s Store) marked() (paths []string, err error) {
	entries, err := os.ReadDir(string(s))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		name, isMarker := strings.CutSuffix(entry.Name(), markerSuffix)
		if path := filepath.Join(shmDir, name); isMarker && groupOf(path) != "" {
			paths = append(paths, path)
		}
	}
	return paths, err
}

// FormerRegions returns the paths of the former regions whose files exist.
func (s Store) FormerRegions() (paths []string, err error) {
	marked, err := s.marked()
	for _, path := range marked {
		current, _, _ := s.load(groupOf(path)) // Regions reports a bad record
		if current.Path != path && (Region{Path: path}).exists() {
			paths = append(paths, path)
		}
	}
	return paths, err
}

// Sweep deletes the former regions that no domain has any more. It does nothing during a resize.
func (h *Host) Sweep(s Store) error {
	paths, err := s.marked()
	if len(paths) == 0 {
		return err
	}
	unlock, err := s.lockResizing(false)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return nil
	} else if err != nil {
		return err
	}
	defer unlock()
	for _, path := range paths {
		err = errors.Join(err, h.sweepOne(s, path))
	}
	return err
}

func (h *Host) sweepOne(s Store, path string) error {
	current, _, err := s.load(groupOf(path))
	if err != nil {
		return err
	}
	if current.Path != path {
		former := Region{Path: path, Device: grant.Pmem} // which has the most files
		users, err := h.users(former)
		if err != nil || len(users) > 0 {
			return err
		}
		if err := former.removeFiles(); err != nil {
			return err
		}
	}
	return os.RemoveAll(s.marker(path)) // another sweep may have been quicker
}
