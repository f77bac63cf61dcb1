package virt

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/xensock/xensock/grant"
)

// A Transfer says how libvirt is to move a guest's memory, in the terms of virsh migrate.
type Transfer struct {
	URI       string // for QEMU's own connection
	Bandwidth uint64 // in MiB/s; 0 is no limit

	Tunnelled, TLS, AutoConverge, CopyStorageAll, Unsafe bool
}

func (t Transfer) flags() libvirt.DomainMigrateFlags {
	flags := libvirt.MigrateLive | libvirt.MigratePeer2peer
	for flag, set := range map[libvirt.DomainMigrateFlags]bool{
		libvirt.MigrateTunnelled: t.Tunnelled, libvirt.MigrateTLS: t.TLS, libvirt.MigrateAutoConverge: t.AutoConverge,
		libvirt.MigrateNonSharedDisk: t.CopyStorageAll, libvirt.MigrateUnsafe: t.Unsafe,
	} {
		if set {
			flags |= flag
		}
	}
	return flags
}

// Migrate drains a running domain, moves it and its definition to another host,
// and resumes it there. If it does not arrive, both hosts are put back.
func (h *Host) Migrate(ctx context.Context, name string, to Destination, how Transfer, o Options) (*Move, error) {
	d, release, err := h.lockIdleDomain(name, o)
	if err != nil {
		return nil, err
	}
	defer release()
	move := newMove(d.ref.Name, d.uuid(), o)
	move.Destination = to.uri
	if err := planDrain(d, o, move); err != nil {
		return nil, err
	}
	// What the destination will refuse is found out before any link is disturbed.
	request := d.request()
	request.DryRun = true
	regions, notes, err := to.regions(ctx, request, o.Store)
	if err != nil {
		return nil, err
	}
	move.Devices = d.arrivalReports(regions, &move.Notes)
	if o.DryRun {
		move.noteFromDestination(notes)
		return move, nil
	}
	request.DryRun = false

	if err := h.drain(ctx, d, o); err != nil {
		return nil, err
	}
	uninterruptible := context.WithoutCancel(ctx)
	regions, notes, err = to.regions(ctx, request, o.Store)
	if err == nil {
		err = h.transfer(ctx, d.ref, to, how, regions)
	}
	if err != nil {
		err = h.undoDrain(ctx, d, o, fmt.Errorf("cannot migrate %s: %w", d.ref.Name, err))
		if failure := to.unmark(uninterruptible, request); failure != nil {
			err = errors.Join(err, fmt.Errorf("its drain may be left on the destination: %w (run xsctl resume %s there)", failure, d.uuid()))
		}
		request.Needs = slices.DeleteFunc(request.Needs, func(n Need) bool {
			return !slices.ContainsFunc(move.Devices, func(d DeviceReport) bool { return d.Region.Group == n.Group && d.Region.Change == Created })
		})
		if _, failure := to.call(uninterruptible, request, actionAbandon); failure != nil {
			err = errors.Join(err, fmt.Errorf("an unused region may be left on the destination: %w", failure))
		}
		return nil, err
	}

	// It has arrived, and there is no way back but another migration.
	move.Devices = d.arrivalReports(regions, new(Notes))
	move.noteFromDestination(notes)
	if _, err = to.call(uninterruptible, request, actionResume); err != nil {
		err = fmt.Errorf("%s has been migrated, but not resumed: %w; run xsctl resume %[1]s there", d.ref.Name, err)
	}
	if failure := h.cleanUpSource(uninterruptible, d, request.Needs, o); failure != nil {
		err = errors.Join(err, fmt.Errorf("%s has been migrated, but its traces here remain: %w (run xsctl resume %s here)", d.ref.Name, failure, d.uuid()))
	}
	return move, err
}

func (m *Move) noteFromDestination(notes []string) {
	for _, note := range notes {
		m.note("On the destination: %s", note)
	}
}

func (d *domain) request() Request {
	r := Request{Name: d.ref.Name, UUID: d.uuid(), Type: d.live.Type, Needs: d.needsWithInterlocks(d.live, d.config)}
	// A dynamic label is this host's user, whose number may differ there.
	static := slices.DeleteFunc(slices.Clone(d.live.SecLabel), func(l libvirtxml.DomainSecLabel) bool { return l.Type != "static" })
	r.User = dacLabel(libvirtxml.CapsHost{}, &libvirtxml.Domain{SecLabel: static})
	r.Emulator = d.live.Devices.Emulator
	for _, l := range d.live.SecLabel {
		if isModule(l.Model) && l.Type != "dynamic" {
			r.Label = OwnLabel{l.Model, l.Type, l.Label}
		}
	}
	return r
}

// arrivalReports says what will become of a domain's devices on the destination, which has
// these regions.
func (d *domain) arrivalReports(regions []RegionReport, notes *Notes) []DeviceReport {
	devices := []DeviceReport{}
	for _, r := range regions {
		outcome := DeviceReport{r, changeIf(slices.ContainsFunc(d.needs(d.live), inGroup(r.Group)), Attached), d.unchanged().Config}
		if outcome.Live == Attached && r.Device == grant.Ivshmem {
			outcome.Live = d.planReplug(r.Region, notes)
		}
		if len(devicesOf(d.config, r.Group)) > 0 {
			outcome.Config = Attached
		}
		devices = append(devices, outcome)
	}
	return devices
}

// transfer has the two daemons migrate a drained domain. It returns nil if the
// domain has arrived, even if ctx has ended.
func (h *Host) transfer(ctx context.Context, ref libvirt.Domain, to Destination, how Transfer, regions []RegionReport) error {
	d, err := h.describe(ref)
	if err != nil {
		return err
	}
	var params []libvirt.TypedParam
	if how.URI != "" {
		params = append(params, libvirt.TypedParam{Field: libvirt.MigrateParamURI, Value: *libvirt.NewTypedParamValueString(how.URI)})
	}
	if how.Bandwidth != 0 {
		params = append(params, libvirt.TypedParam{Field: libvirt.MigrateParamBandwidth, Value: *libvirt.NewTypedParamValueUllong(how.Bandwidth)})
	}
	flags := how.flags()
	definitions := map[string]libvirt.DomainXMLFlags{}
	if slices.ContainsFunc(allDevicesOf(d.live), func(dev device) bool { return dev.kind == grant.Pmem }) {
		definitions[libvirt.MigrateParamDestXML] = 0
	}
	if d.config != nil {
		flags |= libvirt.MigratePersistDest | libvirt.MigrateUndefineSource
		definitions[libvirt.MigrateParamPersistXML] = libvirt.DomainXMLInactive
	}
	for field, which := range definitions {
		text, err := h.relocatedXML(ref, which|libvirt.DomainXMLMigratable|libvirt.DomainXMLSecure, regions)
		if err != nil {
			return err
		}
		params = append(params, libvirt.TypedParam{Field: field, Value: *libvirt.NewTypedParamValueString(text)})
	}
	if err := context.Cause(ctx); err != nil {
		return err
	}
	outcome := make(chan error, 1)
	go func() {
		_, err := h.rpc.DomainMigratePerform3Params(ref, libvirt.OptString{to.uri}, params, nil, flags)
		outcome <- err
	}()
	select {
	case err := <-outcome:
		return err
	case <-ctx.Done():
	}
	for {
		_ = h.rpc.DomainAbortJob(ref) // fails if the job has yet to begin, or is too far on
		select {
		case err := <-outcome:
			if err != nil {
				return fmt.Errorf("%w: %w", context.Cause(ctx), err)
			}
			return nil
		case <-time.After(pollInterval):
		}
	}
}

// cleanUpSource frees the pages of a domain that has left, and deletes the regions that it was
// the last to have.
func (h *Host) cleanUpSource(ctx context.Context, d *domain, needs []Need, o Options) error {
	for _, dev := range memoryDevicesIn(argsOf(d.live)) {
		if groupOf(dev.path) != "" && (Region{Path: dev.path}).exists() {
			if err := releaseGuest(dev.path, d.ref.UUID); err != nil {
				return err
			}
		}
	}
	unlock, err := o.Store.awaitLock(ctx, o)
	if err != nil {
		return err
	}
	defer unlock()
	return h.removeUnused(needs, o)
}
