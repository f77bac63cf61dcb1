package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/xensock/xensock/internal/admin/render"
	"github.com/xensock/xensock/internal/admin/virt"
	"github.com/xensock/xensock/internal/cli"
)

// hostFlags are shared by the commands that run on a libvirt host. Each of addStoreFlags,
// addSourceFlags, addDryRunFlags and addAttachFlags includes the flags of the one before.
type hostFlags struct {
	virt.Options
	uri    string
	asJSON bool
}

func (f *hostFlags) addStoreFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar((*string)(&f.Store), "state-dir", string(virt.DefaultStore()),
		"the `DIR` in which regions are recorded (default "+string(virt.SystemStore)+" for root, otherwise ~/.local/state/xensock)")
	cmd.Flags().Lookup("state-dir").DefValue = "" // a manual page must not give that of whoever built it
	cmd.Flags().BoolVar(&f.asJSON, "json", false, "print JSON")
}

func (f *hostFlags) addSourceFlags(cmd *cobra.Command) {
	f.addStoreFlags(cmd)
	cmd.Flags().StringVarP(&f.uri, "connect", "c", cmp.Or(os.Getenv("LIBVIRT_DEFAULT_URI"), "qemu:///system"), "libvirt's `URI`")
}

func (f *hostFlags) addDryRunFlags(cmd *cobra.Command) {
	f.addSourceFlags(cmd)
	cmd.Flags().BoolVar(&f.DryRun, "dry-run", false, "say what would change, and change nothing")
}

func (f *hostFlags) addAttachFlags(cmd *cobra.Command) {
	f.addDryRunFlags(cmd)
	cmd.Flags().StringVar(&f.Group, "group", virt.DefaultGroup, "the `NAME` of the domains that share a region")
	cmd.Flags().BoolVar(&f.NextBoot, "next-boot", false, "change only the definitions, and not the running guests")
	f.addTimeoutFlag(cmd, "how long a guest may take to let go of a device")
}

// addTimeoutFlag adds --timeout and its check. That also checks --group, if the command has
// it.
func (f *hostFlags) addTimeoutFlag(cmd *cobra.Command, usage string) {
	cmd.Flags().DurationVar(&f.Timeout, "timeout", 30*time.Second, usage)
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if f.Timeout <= 0 {
			return errors.New("--timeout must be above zero, such as 30s")
		}
		if !cmd.Flags().Changed("group") {
			return nil
		}
		return virt.CheckGroup(f.Group)
	}
}

func (f *hostFlags) completeDomains(cmd *cobra.Command) {
	cmd.ValidArgsFunction = func(*cobra.Command, []string, string) ([]cobra.Completion, cobra.ShellCompDirective) {
		var names []string
		if h, err := f.connect(); err == nil {
			defer h.Close()
			names, _ = h.Names() // a completion has nowhere to complain
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}

func (f *hostFlags) address() (virt.Address, error) {
	a, err := virt.ParseURI(f.uri)
	if err == nil && a.System() && os.Geteuid() != 0 {
		err = errors.New("only root can manage the regions of qemu:///system (use sudo, or --connect qemu:///session for your own guests)")
	}
	return a, err
}

func (f *hostFlags) connect() (*virt.Host, error) {
	a, err := f.address()
	if err != nil {
		return nil, err
	}
	return a.Connect(context.Background()) // an interrupt must leave the connection open, for undoing
}

// withHost runs a command that changes the host, and then deletes the former regions that have
// become unused.
func (f *hostFlags) withHost(cmd *cobra.Command, act func(context.Context, *virt.Host) error) error {
	h, err := f.connect()
	if err != nil {
		return err
	}
	defer h.Close()
	ctx, stop := cli.Interruptible(cmd.Context())
	defer stop()
	err = act(ctx, h)
	if f.DryRun {
		return err
	}
	return errors.Join(err, h.Sweep(f.Store))
}

func needDomains(_ *cobra.Command, args []string) error {
	if len(args) == 0 {
		return errors.New("name at least one domain")
	}
	return nil
}

// change runs an attach, a detach or a resize on the libvirt host, and prints its report.
func (f *hostFlags) change(cmd *cobra.Command, act func(context.Context, *virt.Host) (*virt.Report, error)) error {
	return f.withHost(cmd, func(ctx context.Context, h *virt.Host) error {
		report, err := act(ctx, h)
		if err != nil {
			return err
		}
		report.Notes = append(report.Notes, virt.EnableServices(report.Region, f.Options)...)
		if f.asJSON {
			return render.JSON(cmd.OutOrStdout(), report)
		}
		return render.Report(cmd.OutOrStdout(), report)
	})
}

// move runs a drain, a resumption or a migration on the libvirt host, and prints its report.
// done is the verb with which that begins.
func (f *hostFlags) move(cmd *cobra.Command, done string, act func(context.Context, *virt.Host) (*virt.Move, error)) error {
	return f.withHost(cmd, func(ctx context.Context, h *virt.Host) error {
		m, err := act(ctx, h)
		if err != nil {
			return err
		}
		for _, d := range m.Devices {
			// A migration's notes come from the destination.
			if d.Region.Change == virt.Created && m.Destination == "" {
				m.Notes = append(m.Notes, virt.EnableServices(&d.Region, f.Options)...)
				break
			}
		}
		if f.asJSON {
			return render.JSON(cmd.OutOrStdout(), m)
		}
		return render.Move(cmd.OutOrStdout(), done, m)
	})
}
