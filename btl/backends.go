package btl

import (
	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/backends"
)

// openBackends enters those that work in the record, and says what is wrong with the rest.
func (c *Component) openBackends() string {
	set := backends.OpenEach(c.settings.backends, c.openBackend)
	c.backends, c.faults, c.self.Domain = set.List, set.Faults, uint32(set.Self().Domain)
	return set.Lacks
}

func (c *Component) openBackend(kind grant.Kind) (grant.Backend, error) {
	backend, err := backends.Open(kind, c.settings.region)
	if err != nil {
		return nil, err
	}
	switch kind {
	case grant.Local:
		c.self.Kernel = backend.Identity().Scope
	case grant.Region:
		c.self.Region = backend.Identity().Scope
	case grant.Xen:
		if c.self.HostID = c.settings.hostID; c.self.HostID == "" {
			if c.self.HostID, err = grant.XenHostID(); err != nil {
				backend.Close()
			}
		}
	}
	return backend, err
}
