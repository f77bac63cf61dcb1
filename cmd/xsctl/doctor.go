package main

import (
	"errors"
	"fmt"
	"io"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/xensock/xensock/internal/admin/doctor"
	"github.com/xensock/xensock/internal/admin/render"
	"github.com/xensock/xensock/internal/cli"
	"github.com/xensock/xensock/internal/xsbench/pair"
)

func doctorCommand() *cobra.Command {
	var f hostFlags
	var p peerFlags
	var o doctor.Options
	cmd := &cobra.Command{
		Use:   "doctor [REGION...]",
		Short: "Check a guest or a host, and say how to cure what is wrong",
		Long: `Check what xensock needs, and give the cure for each fault. It changes no
region or domain, and its exit status is 1 if anything is broken.

In a guest, run it as the user who runs the jobs. It checks the hypervisor, the
domain ID, devices, permissions, the memory's type and speed, atomic instructions,
free space or grants, drains, whether Open MPI loads the component, and whether its
settings keep jobs from it. Under Xen it also shows the interlock against saves.
Its test of grants clears one that an ended process has left behind.

Only --peer shows that two guests can share memory. It starts xsctl in the other
guest with ssh, makes a real link, and reports its path, the reason and its speed.
A link that is not on shared memory counts as broken. Both ends use the variables
OMPI_MCA_btl_xensock_* that are set here.

On a host it checks libvirt, QEMU's devices, the rules of AppArmor or SELinux,
the region files and the domains.
REGION names files or devices to check instead of those that it would find.`,
		Example: "  xsctl doctor\n  xsctl doctor --peer vm2\n  xsctl doctor --connect qemu:///session\n  xsctl doctor --ompi-info /opt/openmpi/bin/ompi_info",
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			o.Sources, err = f.sources(cmd, args)
			if err != nil {
				return err
			}
			o.Peer, err = p.peer(cmd)
			if err != nil {
				return cli.UsageError(cmd, err)
			}
			ctx, stop := cli.Interruptible(cmd.Context())
			defer stop()
			report := newDoctorReport(doctor.Examine(ctx, o))
			if ctx.Err() != nil {
				return errors.New("interrupted")
			}
			return report.print(cmd.OutOrStdout(), f.asJSON)
		},
	}
	f.addSourceFlags(cmd)
	p.add(cmd)
	cmd.Flags().StringVar(&o.OmpiInfo, "ompi-info", "ompi_info", "Open MPI's `PROGRAM` of that name; if empty, the component is not checked")
	return cmd
}

// A doctorReport is all that xsctl doctor prints.
type doctorReport struct {
	render.DoctorJSON
	Link *doctor.Link `json:"link,omitempty"`
}

func newDoctorReport(checks []doctor.Check, link *doctor.Link) (r doctorReport) {
	r.Checks, r.Link = checks, link
	r.Healthy = r.broken() == 0
	return r
}

func (r doctorReport) broken() (count int) {
	for _, c := range r.Checks {
		if c.Result == doctor.Broken {
			count++
		}
	}
	return count
}

// print returns an error if anything is broken.
func (r doctorReport) print(w io.Writer, asJSON bool) (err error) {
	if asJSON {
		err = render.JSON(w, r)
	} else {
		err = render.Checks(w, r.Checks)
	}
	if err == nil && !r.Healthy {
		err = fmt.Errorf("%d of %d checks found something broken", r.broken(), len(r.Checks))
	}
	return err
}

// peerFlags are --peer and the flags that go with it.
type peerFlags struct {
	host, shell, xsctl string
	timeout            time.Duration
}

func (p *peerFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&p.host, "peer", "", "also test a link to the guest `HOST`, which is named as for ssh")
	flags.StringVar(&p.shell, "rsh", "ssh", "the remote shell for --peer: a `COMMAND` and its options, with spaces between them")
	flags.StringVar(&p.xsctl, "peer-xsctl", "xsctl", "the name or path of `XSCTL` in the other guest")
	flags.DurationVar(&p.timeout, "timeout", 2*time.Minute, "how long the test of --peer may take, with the login")
}

// peer returns nil without --peer.
func (p *peerFlags) peer(cmd *cobra.Command) (*doctor.Peer, error) {
	given := cmd.Flags().Changed
	if !given("peer") {
		if slices.ContainsFunc([]string{"rsh", "peer-xsctl", "timeout"}, given) {
			return nil, errors.New("--rsh, --peer-xsctl and --timeout go with --peer")
		}
		return nil, nil
	}
	host, err := pair.ParseHost(p.host)
	shell := strings.Fields(p.shell)
	switch {
	case err != nil:
		return nil, fmt.Errorf("--peer: %w", err)
	case len(shell) == 0:
		return nil, errors.New("--rsh is empty: name a program such as ssh")
	case p.xsctl == "" || strings.HasPrefix(p.xsctl, "-"):
		return nil, fmt.Errorf("--peer-xsctl: %q is no program: give a path such as /usr/local/bin/xsctl", p.xsctl)
	case p.timeout < doctor.MinPeerTimeout:
		return nil, fmt.Errorf("--timeout must be %v or more", doctor.MinPeerTimeout)
	}
	// The path reaches the peer's shell in quotes, and that shell starts in the home directory.
	xsctl, inHome := strings.CutPrefix(p.xsctl, "~/")
	if inHome {
		xsctl = "./" + xsctl
	}
	return &doctor.Peer{Host: host, Shell: shell, Xsctl: xsctl, Timeout: p.timeout}, nil
}

func doctorPeer() *cobra.Command {
	return &cobra.Command{
		Use:    doctor.PeerCommand,
		Short:  "Be the other end of xsctl doctor --peer, which starts this",
		Hidden: true,
		Args:   withUsageHint(cobra.NoArgs),
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, stop := cli.Interruptible(cmd.Context())
			defer stop()
			// When the login ends, so does the input, and the pages are given back in good order.
			signal.Ignore(syscall.SIGHUP, syscall.SIGPIPE)
			return doctor.ServePeer(ctx, cmd.InOrStdin(), cmd.OutOrStdout())
		},
	}
}
