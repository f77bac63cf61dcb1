package virt

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/xensock/xensock/internal/base/textfile"
)

// A Store is a directory with a record for each group. Regions are in memory,
// and libvirt starts guests before it answers questions, so only these records
// can bring regions back in time after a reboot.
type Store string

// SystemStore is root's, which the systemd units use.
const SystemStore Store = "/var/lib/xensock"

// DefaultStore returns the directory for the user who runs this process.
func DefaultStore() Store {
	if os.Geteuid() == 0 {
		return SystemStore
	}
	state := cmp.Or(os.Getenv("XDG_STATE_HOME"), filepath.Join(os.Getenv("HOME"), ".local/state"))
	return Store(filepath.Join(state, "xensock"))
}

const recordSuffix = ".region.json"

func (s Store) file(group string) string { return filepath.Join(string(s), group+recordSuffix) }

// load reads a group's record. A missing record is no error.
func (s Store) load(group string) (r Region, found bool, err error) {
	path := s.file(group)
	data, err := textfile.Read(path)
	if errors.Is(err, fs.ErrNotExist) {
		return r, false, nil
	} else if err != nil {
		return r, false, err
	}
	r, err = parseRecord(data, group)
	if err != nil {
		return Region{}, false, fmt.Errorf("%s %w", path, err)
	}
	return r, true, nil
}

// Regions returns the regions whose records can be read, and an error for the others.
func (s Store) Regions() (regions []Region, err error) {
	entries, err := os.ReadDir(string(s))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if group, ok := strings.CutSuffix(entry.Name(), recordSuffix); ok {
			r, found, failure := s.load(group)
			err = errors.Join(err, failure)
			if found {
				regions = append(regions, r)
			}
		}
	}
	return regions, err
}

func (s Store) save(r Region) error {
	data, err := json.MarshalIndent(record{recordVersion, r}, "", "  ")
	if err != nil {
		return err
	}
	return replaceFile(s.file(r.Group), append(data, '\n'), 0o600)
}

func (s Store) remove(r Region) error {
	if err := r.removeFiles(); err != nil {
		return err
	}
	return os.Remove(s.file(r.Group))
}

// Restore creates the files that are missing. One bad region does not hold up the rest.
func (s Store) Restore() ([]RegionReport, error) {
	reports := []RegionReport{}
	unlock, err := s.lock(false)
	if err != nil {
		return reports, err
	}
	defer unlock()
	regions, err := s.Regions()
	for _, r := range regions {
		created, failure := r.create()
		err = errors.Join(err, failure)
		if failure == nil {
			reports = append(reports, RegionReport{r, changeIf(created, Created)})
		}
	}
	return reports, err
}
