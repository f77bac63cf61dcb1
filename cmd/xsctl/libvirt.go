package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/xensock/xensock/internal/bytesize"
	"github.com/xensock/xensock/internal/virt"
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
	ctx, stop := interruptible(cmd)
	defer stop()
	return act(ctx, h)
}

// change connects, acts and reports.
func (f *hostFlags) change(cmd *cobra.Command, act func(context.Context, *virt.Host) (*virt.Report, error)) error {
	return f.connected(cmd, func(ctx context.Context, h *virt.Host) error {
		report, err := act(ctx, h)
		if err != nil {
			return err
		}
		f.noteReboot(report)
		if f.asJSON {
			return printJSON(cmd.OutOrStdout(), report)
		}
		return writeReport(cmd.OutOrStdout(), report)
	})
}

// interruptible lets a first signal end the context, and a second the process.
func interruptible(cmd *cobra.Command) (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}

func (f *hostFlags) noteReboot(report *virt.Report) {
	if note := f.rebootNote(report.Region); note != "" {
		report.Notes = append(report.Notes, note)
	}
}

func (f *hostFlags) rebootNote(r *virt.RegionReport) string {
	if r == nil || r.Change != virt.Created {
		return ""
	}
	if f.Store != virt.SystemStore {
		return fmt.Sprintf("After the host reboots, run xsctl region restore --state-dir %s before the guests start.", f.Store)
	} else if !virt.RestoredAtBoot() {
		return "To have the region back after the host reboots, run systemctl enable xensock-regions."
	}
	return ""
}

func printJSON(w io.Writer, value any) error {
	enc := json.NewEncoder(w)
	enc.SetIndent("", "  ")
	enc.SetEscapeHTML(false)
	return enc.Encode(value)
}

func writeRegion(w io.Writer, r virt.RegionReport) {
	fmt.Fprintf(w, "Region %s: %s (%s, %s, owner %v, mode %v)\n", r.Path, r.Change, bytesize.Format(r.Size), r.Device, r.Owner, r.Mode)
}

const dryRunHeading = "Dry run: nothing below has been done."

func writeReport(w io.Writer, r *virt.Report) error {
	if r.DryRun {
		fmt.Fprintln(w, dryRunHeading)
	}
	if r.Region != nil {
		writeRegion(w, *r.Region)
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "DOMAIN\tLIVE\tCONFIG")
	for _, d := range r.Domains {
		fmt.Fprintf(table, "%s\t%s\t%s\n", d.Name, d.Live, d.Config)
	}
	for _, note := range r.Notes {
		fmt.Fprintln(table, note)
	}
	return table.Flush()
}

func needDomains(_ *cobra.Command, args []string) error {
	if len(args) == 0 {
		return errors.New("name at least one domain")
	}
	return nil
}
