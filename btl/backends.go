package btl

import (
	"errors"
	"strings"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/modex"
)

// openBackends enters those that work in the record, and says what is wrong with the rest.
func (c *Component) openBackends() string {
	var faults []string
	var absent error
	for _, kind := range c.settings.backends {
		backend, err := c.openBackend(kind)
		switch {
		case err == nil:
			c.backends = append(c.backends, backend)
			if domain := backend.Identity().Domain; domain != grant.NoDomain {
				c.self.Domain = uint32(domain)
			}
		case !errors.Is(err, grant.ErrAbsent):
			faults = append(faults, err.Error())
		case absent == nil:
			absent = err
		}
	}
	// A guest has a region or Xen, and the lack of the other is no news. Either
	// gives it a domain ID.
	if len(faults) == 0 && c.self.Domain == modex.NoDomain && absent != nil {
		return absent.Error()
	}
	c.faults = strings.Join(faults, "; ")
	return c.faults
}

func (c *Component) openBackend(kind grant.Kind) (backend grant.Backend, err error) {
	switch kind {
	case grant.Local:
		if backend, err = grant.OpenLocal(); err == nil {
			c.self.Kernel = backend.Identity().Scope
		}
	case grant.Region:
		if backend, err = grant.OpenRegion(c.settings.region); err == nil {
			c.self.Region = backend.Identity().Scope
		}
	case grant.Xen:
		if backend, err = grant.OpenXen(); err != nil {
			return nil, err
		}
		if c.self.HostID = c.settings.hostID; c.self.HostID == "" {
			if c.self.HostID, err = grant.XenHostID(); err != nil {
				backend.Close()
			}
		}
	}
	return backend, err
}
