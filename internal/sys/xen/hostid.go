package xen

import (
	"errors"
	"io/fs"
)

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
