package relay

import (
	"errors"
	"fmt"
	"log"
	"net/netip"
	"slices"

	"github.com/xensock/xensock"
	"github.com/xensock/xensock/grant"
)

// Defaults for a Config.
const (
	DefaultPort           = 7707
	DefaultMaxConnections = 4096
)

const minKey = 16

// Config is what the administrator says.
type Config struct {
	// Port is for TCP and UDP, and the same for all relays of a group.
	Port uint16
	// Expose lists the local ports that neighbours may reach.
	Expose []uint16
	// Cgroups are steered besides that of "xsctl run", each named from the cgroup root.
	Cgroups []string
	// Neighbours are tried besides those whose beacons are heard.
	Neighbours []netip.Addr
	NoBeacon   bool
	// Region and Key are as in xensock.Config.
	Region string
	Key    []byte
	// MaxConnections is the number of relayed connections from which new ones go directly.
	MaxConnections int
	Log            *log.Logger
}

func (c Config) check() error {
	switch {
	case c.Port == 0 || slices.Contains(c.Expose, 0):
		return errors.New("port 0 is no port: use 1 to 65535")
	case slices.Contains(c.Expose, c.Port):
		return fmt.Errorf("port %d is the relay's own, and cannot be exposed (choose another with --port)", c.Port)
	case c.MaxConnections < 1:
		return fmt.Errorf("--max-connections is %d: use 1 or more", c.MaxConnections)
	case c.Key != nil && len(c.Key) < minKey:
		return fmt.Errorf("the key has %d bytes: use %d random bytes or more", len(c.Key), minKey)
	}
	for _, a := range c.Neighbours {
		if !routable(a) {
			return fmt.Errorf("%v cannot be a neighbour: use an address that is not loopback, link-local or multicast", a)
		}
	}
	return nil
}

// sockets returns the terms on which relays meet. Sharing memory must show that
// they are of one group, and under Xen it does not.
func (c Config) sockets() (xensock.Config, error) {
	terms := xensock.Config{Backends: []grant.Kind{grant.Region}, Region: c.Region, Key: c.Key, HandshakeTimeout: patience}
	if c.Key != nil {
		terms.Backends = append(terms.Backends, grant.Xen)
	} else if xen, err := grant.OpenXen(); err == nil {
		xen.Close()
		return terms, errors.New("under Xen any guest of the host can share pages with this one, so a group needs a key (give its relays the same --key-file)")
	}
	if c.Region != "" {
		if _, err := grant.ObserveRegion(c.Region); err != nil {
			return terms, err
		}
	}
	return terms, nil
}
