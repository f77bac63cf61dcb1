package btl

import (
	"os"
	"strings"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/rank/launch"
	"github.com/xensock/xensock/internal/shm/pool"
)

// openBackends enters those that work in the record, and notes what is wrong with the rest.
func (c *Component) openBackends() {
	s := c.settings
	c.pool = pool.NewPool(c.self.Name())
	c.supply = c.pool.Supply(pool.Options{Kinds: s.backends, Region: s.region, Share: s.rankShare(), KeepSlow: s.requireShm})
	set := c.supply.Borrow()
	defer set.Close()
	c.faults, c.self.Domain = set.Faults, uint32(set.Self().Domain)
	for _, backend := range set.List {
		c.publish(backend, backend.Identity() == set.Self())
		if slow := grant.MemoryOf(backend).Check(); slow != nil {
			c.Say("going on, as require_shm is set, but " + slow.Error())
		}
	}
}

func (c *Component) closeBackends() {
	c.closed.Do(c.supply.Close)
	c.pool.Close()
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
		c.xen = true
		if err := c.findHostID(); err != nil {
			c.faults = strings.TrimPrefix(c.faults+"; "+err.Error(), "; ")
		}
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
	ranks := s.ranks
	if job, err := launch.Read(os.Getenv); ranks == 0 && err == nil {
		ranks = job.Size
	}
	if s.regionShare == 0 || ranks <= 0 {
		return int64(s.regionShare)
	}
	return int64(max(s.regionShare/ranks, 1))
}
