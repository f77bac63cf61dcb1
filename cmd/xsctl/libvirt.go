package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/xensock/xensock/internal/admin/virt"
	"github.com/xensock/xensock/internal/cli"
)

// hostFlags are shared by the commands that run on a libvirt host.
type hostFlags struct {
	virt.Options
	uri    string
	asJSON bool
}

func (f *hostFlags) addStore(cmd *cobra.Command) {
	cmd.Flags().StringVar((*string)(&f.Store), "state-dir", string(virt.DefaultStore()),
		"the `DIR` in which regions are recorded (default "+string(virt.SystemStore)+" for root, otherwise ~/.local/state/xensock)")
	cmd.Flags().Lookup("state-dir").DefValue = "" // a manual page must not give that of whoever built it
	cmd.Flags().BoolVar(&f.asJSON, "json", false, "print JSON")
}

func (f *hostFlags) addSources(cmd *cobra.Command) {
	f.addStore(cmd)
	cmd.Flags().StringVarP(&f.uri, "connect", "c", cmp.Or(os.Getenv("LIBVIRT_DEFAULT_URI"), "qemu:///system"), "libvirt's `URI`")
}

func (f *hostFlags) addConnection(cmd *cobra.Command) {
	f.addSources(cmd)
	cmd.Flags().BoolVar(&f.DryRun, "dry-run", false, "say what would change, and change nothing")
}

func (f *hostFlags) addChange(cmd *cobra.Command) {
	f.addConnection(cmd)
	cmd.Flags().StringVar(&f.Group, "group", virt.DefaultGroup, "the `NAME` of the domains that share a region")
	cmd.Flags().BoolVar(&f.NextBoot, "next-boot", false, "change only the definitions, and not the running guests")
	f.addTimeout(cmd, "how long a guest may take to let go of a device")
	f.completeDomains(cmd)
}

// addTimeout also checks the group, for the commands that take one.
func (f *hostFlags) addTimeout(cmd *cobra.Command, usage string) {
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
	return a.Connect()
}

func (f *hostFlags) connected(cmd *cobra.Command, act func(context.Context, *virt.Host) error) error {
	h, err := f.connect()
	if err != nil {
		return err
	}
	defer h.Close()
	ctx, stop := cli.Interruptible(cmd.Context())
	defer stop()
	return act(ctx, h)
}

func needDomains(_ *cobra.Command, args []string) error {
	if len(args) == 0 {
		return errors.New("name at least one domain")
	}
	return nil
}
