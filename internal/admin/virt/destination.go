package virt

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"os/exec"
	"slices"
	"strings"
	"time"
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
		// With any other transport, these are not ssh's.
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

// ask sends all on standard input, so that nothing passes through a remote shell.
func (to Destination) ask(ctx context.Context, r Request, a action) (*Move, error) {
	if len(r.Needs) == 0 {
		return &Move{}, nil
	} else if to.xsctl == nil {
		return nil, fmt.Errorf("%s names no host to reach with ssh (say how to run xsctl there with --remote-xsctl)", to.uri)
	}
	r.Version, r.Action, r.URI = requestVersion, a, to.localURI
	request, err := json.Marshal(r)
	if err != nil {
		return nil, err
	}
	var complaint strings.Builder
	cmd := exec.CommandContext(ctx, to.xsctl[0], to.xsctl[1:]...)
	cmd.Stdin, cmd.Stderr, cmd.WaitDelay = bytes.NewReader(request), &complaint, time.Second
	answer, err := cmd.Output()
	if err != nil && cmd.ProcessState != nil && cmd.ProcessState.Success() {
		err = nil // a shared ssh connection may outlive its command, with the pipes
	}
	if err != nil && ctx.Err() != nil {
		return nil, fmt.Errorf("xsctl on the destination has not answered: %w", context.Cause(ctx))
	}
	said := strings.TrimSpace(complaint.String())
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

// regions has the destination prepare, and checks its answer.
func (to Destination) regions(ctx context.Context, r Request, here Store) (regions []RegionReport, notes []string, err error) {
	answer, err := to.ask(ctx, r, prepare)
	if err != nil {
		return nil, nil, err
	}
	for _, n := range r.Needs {
		i := slices.IndexFunc(answer.Devices, func(d DeviceReport) bool { return d.Region.Group == n.Group && groupOf(d.Region.Path) == n.Group })
		if i < 0 {
			return nil, nil, fmt.Errorf("the destination offered no region for group %s (install the same xsctl on both hosts)", n.Group)
		}
		region := answer.Devices[i].Region
		if own, _, _ := here.load(n.Group); own.Path == region.Path {
			return nil, nil, fmt.Errorf("both hosts call their region %s, so a guest that is not drained could overwrite the other's (check that --remote-xsctl reaches the other host; if the state directory was copied, detach the group there and attach it again)", own.Path)
		}
		regions = append(regions, region)
	}
	return regions, answer.Notes, nil
}
