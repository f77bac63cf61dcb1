package btl

import (
	"os"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/backends"
	"github.com/xensock/xensock/internal/launch"
)

// openBackends enters those that work in the record, and says what is wrong with the rest.
func (c *Component) openBackends() string {
	s := c.settings
	options := backends.Options{Kinds: s.backends, Region: s.region, Share: s.rankShare(), KeepSlow: s.requireShm}
	set := options.OpenEach(func(kind grant.Kind) ([]grant.Backend, error) {
		opened, err := options.OpenKind(kind)
		if kind == grant.Xen && err == nil {
			if err = c.findHostID(); err != nil {
				closeAll(opened)
				return nil, err
			}
		}
		return opened, err
	})
	c.backends, c.faults, c.self.Domain = set.List, set.Faults, uint32(set.Self().Domain)
	for _, backend := range set.List {
		c.publish(backend, backend.Identity() == set.Self())
		if slow := grant.MemoryOf(backend).Check(); slow != nil {
			c.Say("going on, as require_shm is set, but " + slow.Error())
		}
	}
	closeAll(set.Unused)
	return set.Lacks
}

func (c *Component) publish(backend grant.Backend, first bool) {
	switch id := backend.Identity(); id.Kind {
	case grant.Local:
		c.self.Kernel = id.Scope
	case grant.Region:
		if c.self.Regions = append(c.self.Regions, id.Scope); first || len(c.self.Regions) == 1 {
			c.self.Region = id.Scope
		}
	case grant.Xen: // has no scope
	}
}

func (c *Component) findHostID() (err error) {
	if c.self.HostID = c.settings.hostID; c.self.HostID == "" {
		c.self.HostID, err = grant.XenHostID()
	}
	return err
}

// rankShare divides the job's share evenly, so that ranks need not keep count together.
func (s Settings) rankShare() int64 {
	share := int64(s.regionShare)
	if job, err := launch.Read(os.Getenv); err == nil && share > 0 && job.Size > 0 {
		return max(share/int64(job.Size), 1)
	}
	return share
}
