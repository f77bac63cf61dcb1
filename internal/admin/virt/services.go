package virt

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"
)

// RestoredAtBoot reports whether systemd will restore the regions of SystemStore.
func RestoredAtBoot() bool {
	_, err := os.Stat("/etc/systemd/system/multi-user.target.wants/xensock-regions.service")
	return err == nil
}

// EnableServices has systemd look after a region that has just been created, and says what is
// left for the user to do. It acts only while regions are not restored at boot, so a user may
// turn xensock-watch off for good.
func EnableServices(r *RegionReport, o Options) (notes Notes) {
	if r == nil || r.Change != Created || o.Store == SystemStore && RestoredAtBoot() {
		return nil
	}
	if o.Store != SystemStore {
		notes.note("After the host reboots, run xsctl region restore --state-dir %s before the guests start.", o.Store)
		return notes
	}
	units := []string{"xensock-regions"}
	if !r.Kept { // such a region's host may have no libvirt to watch
		units = append(units, "xensock-watch")
	}
	names := strings.Join(units, " and ")
	if o.DryRun {
		notes.note("%s would be enabled.", names)
		return notes
	}
	if err := enable(units); err != nil {
		notes.note("Nothing will restore the region after the host reboots, since %s could not be enabled: %v. Have xsctl region restore run at boot, before the guests start.", names, err)
		return notes
	}
	notes.note("Enabled %s, so the region will be back after the host reboots.", names)
	return notes
}

func enable(units []string) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	said, err := exec.CommandContext(ctx, "systemctl", append([]string{"enable", "--now"}, units...)...).CombinedOutput()
	if err != nil && len(said) > 0 {
		return fmt.Errorf("%w: %s", err, strings.TrimRight(string(said), ".\n"))
	}
	return err
}
