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

	"github.com/xensock/xensock/grant"
)

// A Store is a directory with a record for each group. Regions are in memory,
// and libvirt starts guests before it answers questions, so only these records
// can bring regions back in time after a reboot.
type Store string

// SystemStore is root's, which the systemd units use.
const SystemStore Store = "/var/lib/xensock"

const recordVersion = 1

type record struct {
	Version int `json:"version"`
	Region
}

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
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return r, false, nil
	} else if err != nil {
		return r, false, err
	}
	var rec record
	err = json.Unmarshal(data, &rec)
	if rec.Version > recordVersion {
		return r, false, fmt.Errorf("%s has version %d, and this xsctl reads up to %d (upgrade it)", path, rec.Version, recordVersion)
	}
	_, badDevice := grant.ParseDevice(string(rec.Device))
	if err != nil || badDevice != nil || rec.Version < 1 || rec.Mode == 0 || rec.Group != group || groupOf(rec.Path) != group {
		return r, false, fmt.Errorf("%s is damaged (delete it, then detach the group's domains and attach them again)", path)
	}
	return rec.Region, true, nil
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
	file, err := os.CreateTemp(string(s), ".new")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.Write(append(data, '\n'))
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), s.file(r.Group))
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
