package xen

import (
	"cmp"
	"errors"
	"io/fs"
	"slices"
)

// DrainedKey is a node in a guest's directory that is there while it is drained.
// A guest that is restored or migrated gets a new directory, which ends the drain.
const DrainedKey = "data/xensock-drained"

// A Guest is what xenstore says of one domain.
type Guest struct {
	ID      Domain `json:"domain"`
	Name    string `json:"name"`
	HostID  string `json:"host_id"`
	Drained bool   `json:"drained"`
}

// Guest describes a domain. Only dom0 may ask about others.
func (s *Store) Guest(d Domain) (Guest, error) {
	name, err := s.Read(Home(d) + "/name")
	// These two are usually missing.
	hostID, _ := s.Read(Home(d) + "/" + hostIDKey)
	_, drainErr := s.Read(Home(d) + "/" + DrainedKey)
	return Guest{d, name, hostID, drainErr == nil}, err
}

// Running lists the host's domains by ID. It is for dom0.
func (s *Store) Running() (running []Guest, err error) {
	numbers, err := s.List(Homes)
	if err != nil {
		return nil, err
	}
	for _, number := range numbers {
		id, err := ParseDomain(number)
		if err != nil {
			continue
		}
		// A directory with no name is what is left of a domain that has gone.
		g, err := s.Guest(id)
		switch {
		case err == nil:
			running = append(running, g)
		case !errors.Is(err, fs.ErrNotExist):
			return nil, err
		}
	}
	slices.SortFunc(running, func(a, b Guest) int { return cmp.Compare(a.ID, b.ID) })
	return running, nil
}

// hostIDKey is not below data, where the guest could replace it.
const hostIDKey = "xensock/host-id"

// HostID returns the name that dom0 has given its host for this domain, or "".
func (s *Store) HostID() (string, error) {
	id, err := s.Read(hostIDKey)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return id, err
}

// SetHostID sets what HostID returns in a running domain. It is for dom0.
func (s *Store) SetHostID(d Domain, id string) error {
	path := Home(d) + "/" + hostIDKey
	if err := s.Write(path, id); err != nil {
		return err
	}
	return s.ShareWith(path, 0, d)
}
