package virt

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/sys/machine"
)

// ServeCommand is the command of xsctl that reads a Request and answers it.
const ServeCommand = "receive"

// A Destination is another host's libvirt daemon, and a way to run xsctl beside it.
type Destination struct {
	uri      string   // for this host's daemon to connect to
	localURI string   // for xsctl there
	xsctl    []string // nil if there is no way
}

// ParseDestination takes a libvirt URI, and a shell command that runs xsctl on
// that host. If that is empty, it is ssh to the URI's host.
func ParseDestination(uri, xsctl string) (Destination, error) {
	u, err := url.Parse(uri)
	if err != nil || u.Scheme != "qemu" && !strings.HasPrefix(u.Scheme, "qemu+") || u.Path != "/system" && u.Path != "/session" {
		return Destination{}, fmt.Errorf("%q is not a URI of libvirt's QEMU driver (write one like qemu+ssh://HOST/system)", uri)
	}
	d := Destination{uri: uri, localURI: "qemu://" + u.Path}
	query := u.Query()
	if socket := query.Get("socket"); socket != "" {
		d.localURI += "?" + url.Values{"socket": {socket}}.Encode()
	} else if u.Host == "" {
		return Destination{}, fmt.Errorf("%s names no other host (write one like qemu+ssh://HOST/system)", uri)
	}
	switch {
	case xsctl != "":
		d.xsctl = []string{"sh", "-c", xsctl + " " + ServeCommand}
	case u.Host != "":
		d.xsctl = []string{"ssh"}
		// The URI's user, port and key file are meant for ssh only if its transport is ssh.
		if strings.Contains(u.Scheme, "ssh") {
			for _, option := range [][]string{{"-l", u.User.Username()}, {"-p", u.Port()}, {"-i", query.Get("keyfile")}} {
				if option[1] != "" {
					d.xsctl = append(d.xsctl, option...)
				}
			}
		}
		d.xsctl = append(d.xsctl, "--", u.Hostname(), "xsctl", ServeCommand)
	}
	return d, nil
}

// call has xsctl on the destination do one action. The request goes on standard input, so that
// none of it passes through a remote shell.
func (to Destination) call(ctx context.Context, r Request, a action) (*Move, error) {
	if len(r.Needs) == 0 {
		return &Move{}, nil
	} else if to.xsctl == nil {
		return nil, fmt.Errorf("%s names no host to reach with ssh (say how to run xsctl there with --remote-xsctl)", to.uri)
	}
	r.Version = requestVersion
	r.Action = a
	r.URI = to.localURI
	request, err := json.Marshal(r)
	if err != nil {
		return nil, err
	}
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, to.xsctl[0], to.xsctl[1:]...)
	cmd.Stdin = bytes.NewReader(request)
	cmd.Stderr = &stderr
	cmd.WaitDelay = time.Second
	answer, err := cmd.Output()
	if err != nil && cmd.ProcessState != nil && cmd.ProcessState.Success() {
		err = nil // a shared ssh connection may outlive its command, with the pipes
	}
	if err != nil && ctx.Err() != nil {
		return nil, fmt.Errorf("xsctl on the destination has not answered: %w", context.Cause(ctx))
	}
	said := strings.TrimSpace(stderr.String())
	if _, refusal, ok := strings.Cut("\n"+said, "\nxsctl: "); ok && err != nil {
		return nil, fmt.Errorf("on the destination: %s", refusal)
	}
	move := new(Move)
	if err == nil {
		if json.Unmarshal(answer, move) == nil && move.UUID == r.UUID {
			return move, nil
		}
		err = fmt.Errorf("it printed %.80q, which is not xsctl's answer", answer)
	}
	if said != "" {
		err = fmt.Errorf("%w: %s", err, said)
	}
	return nil, fmt.Errorf("cannot run xsctl on the destination with %q: %w (say how with --remote-xsctl)", strings.Join(to.xsctl, " "), err)
}

// regions has the destination create its regions, and checks its answer.
func (to Destination) regions(ctx context.Context, r Request, here Store) (regions []RegionReport, notes []string, err error) {
	answer, err := to.call(ctx, r, actionPrepare)
	if err != nil {
		return nil, nil, err
	}
	for _, n := range r.Needs {
		i := slices.IndexFunc(answer.Devices, func(d DeviceReport) bool { return d.Region.Group == n.Group && groupOf(d.Region.Path) == n.Group })
		if i < 0 {
			return nil, nil, fmt.Errorf("the destination offered no region for group %s (install the same xsctl on both hosts)", n.Group)
		}
		if n.Interlock && answer.Devices[i].Live != Drained {
			return nil, nil, fmt.Errorf("the destination would not give the guest an interlock for group %s (install the same xsctl on both hosts)", n.Group)
		}
		region := answer.Devices[i].Region
		if own, _, _ := here.load(n.Group); own.Path == region.Path {
			return nil, nil, fmt.Errorf("both hosts call their region %s, so a guest that is not drained could overwrite the other's (check that --remote-xsctl reaches the other host; if the state directory was copied, detach the group there and attach it again)", own.Path)
		}
		regions = append(regions, region)
	}
	return regions, answer.Notes, nil
}

// unmark has the destination clear the marks that it made for a guest which has not arrived.
func (to Destination) unmark(ctx context.Context, r Request) error {
	r.Needs = slices.DeleteFunc(slices.Clone(r.Needs), func(n Need) bool { return !n.Interlock })
	_, err := to.call(ctx, r, actionUnmark)
	return err
}

const requestVersion = 1

// An action is one of the destination's parts in a migration.
type action string

const (
	actionPrepare action = "prepare" // create the regions, and mark the guest as drained where it lacks an interlock
	actionUnmark  action = "unmark"  // clear those marks, unless the domain has arrived
	actionAbandon action = "abandon" // delete them, unless a domain has them
	actionResume  action = "resume"  // the domain has arrived
)

// A Request is what the source of a migration asks of xsctl on the destination,
// since libvirt cannot create a region. The answer is a Move.
type Request struct {
	Version  int      `json:"version"`
	Action   action   `json:"action"`
	URI      string   `json:"uri"` // of the destination's daemon, as seen from there
	DryRun   bool     `json:"dry_run"`
	Name     string   `json:"name"`
	UUID     string   `json:"uuid"`
	Type     string   `json:"type"`           // the domain's: kvm or qemu
	User     string   `json:"user,omitempty"` // its static dac label
	Needs    []Need   `json:"needs"`
	Emulator string   `json:"emulator,omitempty"`
	Label    OwnLabel `json:"label,omitzero"`
}

// An OwnLabel is a domain's label for AppArmor or SELinux, if it is not left to libvirt.
type OwnLabel struct {
	Model string `json:"model"`
	Type  string `json:"type"` // static or none
	Label string `json:"label"`
}

// Check validates a request, and refuses one of another version.
func (r Request) Check() error {
	if r.Version != requestVersion {
		return fmt.Errorf("the request has version %d, and this xsctl knows only %d (install the same xsctl on both hosts)", r.Version, requestVersion)
	}
	var err error
	for _, n := range r.Needs {
		err = errors.Join(err, n.check())
	}
	return err
}

// Serve does the destination's part, for a request that has passed its Check. The
// caller must have made o a dry run if the request is one.
func (h *Host) Serve(ctx context.Context, r Request, o Options) (*Move, error) {
	if r.Action == actionResume {
		return h.Resume(ctx, r.Name, o)
	}
	unlock, err := o.Store.awaitLock(ctx, o)
	if err != nil {
		return nil, err
	}
	defer unlock()
	move := newMove(r.Name, r.UUID, o)
	switch r.Action {
	case actionPrepare:
		return move, h.prepare(r, o, move)
	case actionUnmark:
		return move, h.unmarkIfAbsent(r, o)
	case actionAbandon:
		return move, h.removeUnused(r.Needs, o)
	}
	return nil, fmt.Errorf("%q is not a part of a migration (install the same xsctl on both hosts)", r.Action)
}

// prepare creates the regions for a guest that is to arrive. A guest with virtio-pmem is on its
// region from its first instruction here, so a mark keeps it drained until it has its interlock.
func (h *Host) prepare(r Request, o Options, move *Move) error {
	for _, n := range r.Needs {
		if err := o.Store.checkFit(n, func(Region) bool { return true }); err != nil {
			return err
		}
	}
	regions, err := h.provideRegions(r.definition(), r.Needs, o, move)
	if err != nil {
		return err
	}
	for i, region := range regions {
		marked := r.Needs[i].Interlock
		move.Devices = append(move.Devices, DeviceReport{region, changeIf(marked, Drained), Unchanged})
		if !marked || o.DryRun {
			continue
		}
		vm, err := r.vm()
		if err != nil {
			return err
		}
		if err := grant.DrainRegion(region.Path, vm); err != nil {
			return err
		}
	}
	return nil
}

// definition returns as much of the guest's definition as the request tells.
func (r Request) definition() *libvirtxml.Domain {
	def := &libvirtxml.Domain{
		Type:     r.Type,
		SecLabel: []libvirtxml.DomainSecLabel{{Model: "dac", Label: r.User}},
		Devices:  &libvirtxml.DomainDeviceList{Emulator: r.Emulator},
	}
	if l := r.Label; l != (OwnLabel{}) {
		def.SecLabel = append(def.SecLabel, libvirtxml.DomainSecLabel{Model: l.Model, Type: l.Type, Label: l.Label})
	}
	return def
}

// vm returns the domain's UUID. It refuses zero, which in a mark stands for the host itself.
func (r Request) vm() ([16]byte, error) {
	vm, err := machine.ParseUUID(r.UUID)
	if err != nil || vm == [16]byte{} {
		return vm, fmt.Errorf("%q is not a domain's UUID", r.UUID)
	}
	return vm, nil
}

// unmarkIfAbsent clears the marks of prepare. A migration that is reported to have failed may
// still have brought the guest here, which then stays drained until it is resumed.
func (h *Host) unmarkIfAbsent(r Request, o Options) error {
	vm, err := r.vm()
	if err != nil {
		return err
	}
	state, _, err := h.state(libvirt.Domain{Name: r.Name, UUID: vm})
	if libvirt.IsNotFound(err) || err == nil && state == libvirt.DomainShutoff {
		return o.Store.releaseEverywhere(vm, o.DryRun)
	}
	return err
}

// removeUnused calls removeIfUnused for the group of each need. The caller must hold the
// store's lock.
func (h *Host) removeUnused(needs []Need, o Options) error {
	for _, n := range needs {
		r, found, err := o.Store.load(n.Group)
		if found {
			err = h.removeIfUnused(r, o, newReport(o.DryRun))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
