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
	c.pool = pool.New(c.self.Name())
	c.view = c.pool.View(pool.Options{Kinds: s.backends, Region: s.region, Share: s.rankShare(), KeepSlow: s.requireShm})
	set := c.view.Acquire()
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
	c.closed.Do(c.view.Close)
	c.pool.Close()
}

func (c *Component) publish(backend grant.Backend, first bool) {
	switch id := backend.Identity(); id.Kind {
	case grant.Local:
		c.self.Kernel = id.Scope
	case grant.Region:
		c.self.Regions = append(c.self.Regions, id.Scope)
		if first || len(c.self.Regions) == 1 {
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
	c.self.HostID = c.settings.hostID
	if c.self.HostID == "" {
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
