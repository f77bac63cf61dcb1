package relay

import (
	"errors"
	"io"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/xensock/xensock/internal/admin/redirect"
	"github.com/xensock/xensock/internal/base/advice"
)

// A cgroup is one whose connections are redirected. It is followed by its name, because
// systemd makes a service's cgroup anew at each start.
type cgroup struct {
	hooks    *redirect.Hooks
	dir      string
	identity fs.FileInfo
	links    io.Closer
}

type cgroups []*cgroup

// attachCgroups attaches the hooks to each cgroup. The result must be closed even if there is
// an error.
func (r *relay) attachCgroups(root string) (all cgroups, err error) {
	own, err := redirect.RunCgroup(root)
	if err != nil {
		return nil, err
	}
	for _, name := range append([]string{own}, r.Cgroups...) {
		c := &cgroup{hooks: r.hooks, dir: filepath.Join(root, strings.TrimPrefix(name+"/", root+"/"))}
		if err := c.attach(); err != nil {
			return all, advice.For(err, "name a cgroup as /proc/PID/cgroup does, such as /system.slice/redis.service", fs.ErrNotExist, syscall.ENOTDIR)
		}
		all = append(all, c)
	}
	return all, nil
}

// attach does nothing while the directory is the one that it last saw.
func (c *cgroup) attach() error {
	identity, err := os.Stat(c.dir)
	if err != nil || c.identity != nil && os.SameFile(identity, c.identity) {
		return err
	}
	c.identity = identity
	links, err := c.hooks.Attach(c.dir)
	if err != nil {
		return err
	} else if c.links != nil {
		c.links.Close()
	}
	c.links = links
	return nil
}

func (all cgroups) follow(log *log.Logger) {
	for _, c := range all {
		if err := c.attach(); err != nil && !errors.Is(err, fs.ErrNotExist) {
			log.Printf("connections from %s go directly: %v", c.dir, err)
		}
	}
}

func (all cgroups) close() {
	for _, c := range all {
		c.links.Close()
	}
}
