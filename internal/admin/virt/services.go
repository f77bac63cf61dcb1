package virt

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"
)

// A service is a systemd unit that looks after the regions of SystemStore.
type service struct {
	name, purpose string
	// substitute is what the user must arrange without it.
	substitute string
}

var (
	restoring = service{"xensock-regions", "brings the region back after the host reboots", "xsctl region restore run at boot, before the guests start"}
	watching  = service{"xensock-watch", "frees the pages of guests that have stopped", "xsctl watch run all the time"}
)

// unitDir is where systemctl keeps its links.
const unitDir = "/etc/systemd/system/"

func (s service) isEnabled() bool {
	_, err := os.Stat(unitDir + "multi-user.target.wants/" + s.name + ".service")
	return err == nil
}

// isMasked reports whether the user has turned the service off for good.
func (s service) isMasked() bool {
	target, _ := os.Readlink(unitDir + s.name + ".service")
	return target == os.DevNull
}

// RestoredAtBoot reports whether systemd will restore the regions of SystemStore.
func RestoredAtBoot() bool { return restoring.isEnabled() }

// EnableServices has systemd look after a region that has just been created, and says what is
// left for the user to do.
func EnableServices(r *RegionReport, o Options) (notes Notes) {
	if r == nil || r.Change != Created {
		return nil
	}
	if o.Store != SystemStore {
		notes.note("After the host reboots, run xsctl region restore --state-dir %s before the guests start.", o.Store)
		return notes
	}
	restoring.ensure(o.DryRun, &notes)
	if !r.Kept { // such a region's host may have no libvirt to watch
		watching.ensure(o.DryRun, &notes)
	}
	return notes
}

// ensure enables and starts the service, unless it is enabled or masked.
func (s service) ensure(dryRun bool, notes *Notes) {
	if s.isEnabled() || s.isMasked() {
		return
	}
	if dryRun {
		notes.note("%s would be enabled.", s.name)
		return
	}
	err := s.enable()
	if err != nil {
		notes.note("%s, which %s, could not be enabled: %v. Have %s.", s.name, s.purpose, err, s.substitute)
		return
	}
	notes.note("Enabled %s, which %s.", s.name, s.purpose)
}

func (s service) enable() error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	said, err := exec.CommandContext(ctx, "systemctl", "enable", "--now", s.name).CombinedOutput()
	if err != nil && len(said) > 0 {
		return fmt.Errorf("%w: %s", err, strings.TrimRight(string(said), ".\n"))
	}
	return err
}
