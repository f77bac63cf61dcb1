package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/xensock/xensock/internal/admin/drain"
	"github.com/xensock/xensock/internal/admin/virt"
	"github.com/xensock/xensock/internal/cli"
)

func drainCommand() *cobra.Command {
	var f halfFlags
	cmd := &cobra.Command{
		Use:   "drain [DOMAIN]",
		Short: "Move a guest's links to TCP, before another tool migrates or saves it",
		Long: `Move a guest's links to TCP, and wait until none of its processes holds shared
memory. One that does not let go in time is named, and everything is put back.

With a DOMAIN, run this on its libvirt host. It also unplugs ivshmem devices, and
notes them in the running domain for xsctl resume. With none, run it as root inside
the guest, as for Xen.`,
		Example: "  xsctl drain vm1 && virsh managedsave vm1\n  xsctl drain",
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				return f.move(cmd, "Drained", func(ctx context.Context, h *virt.Host) (*virt.Move, error) {
					return h.Drain(ctx, args[0], f.Options)
				})
			}
			if f.DryRun {
				return f.foresee(cmd, true)
			}
			ctx, stop := cli.Interruptible(cmd.Context())
			defer stop()
			ctx, cancel := context.WithTimeoutCause(ctx, f.Timeout, fmt.Errorf("gave up after %v", f.Timeout))
			defer cancel()
			if err := drain.Start(ctx, f.regions...); err != nil {
				return err
			}
			return f.sayInside(cmd, true, "This guest is drained. Run xsctl resume when it has moved.")
		},
	}
	f.add(cmd)
	f.addTimeout(cmd, "how long processes may take to let go, and then the guest of each device")
	return cmd
}

// halfFlags are for the two halves of a migration, which also work inside a guest.
type halfFlags struct {
	hostFlags
	regions []string
}

func (f *halfFlags) add(cmd *cobra.Command) {
	f.addConnection(cmd)
	f.completeDomains(cmd)
	cmd.Flags().StringArrayVar(&f.regions, "region", nil, "inside a guest, a region's `PATH` in place of its devices; may be repeated")
	cmd.Args = withHint(func(cmd *cobra.Command, args []string) error {
		misplaced, where := []string{"connect", "state-dir"}, "on the host, with a DOMAIN"
		if len(args) > 0 {
			misplaced, where = []string{"region"}, "inside a guest, with no DOMAIN"
		}
		for _, flag := range misplaced {
			if cmd.Flags().Changed(flag) {
				return fmt.Errorf("--%s is for use %s", flag, where)
			}
		}
		return cobra.MaximumNArgs(1)(cmd, args)
	})
}

// foresee is the dry run inside a guest.
func (f *halfFlags) foresee(cmd *cobra.Command, drained bool) error {
	holders, err := drain.Foresee(f.regions...)
	if err != nil {
		return err
	}
	text := "This guest would use shared memory again."
	if drained {
		text = "This guest would be drained. These would have to let go: " + cmp.Or(strings.Join(holders, "; "), "none") + "."
	}
	return f.sayInside(cmd, drained, dryRunHeading+"\n"+text)
}

func (f *halfFlags) sayInside(cmd *cobra.Command, drained bool, text string) error {
	if f.asJSON {
		return printJSON(cmd.OutOrStdout(), map[string]bool{"drained": drained, "dry_run": f.DryRun})
	}
	_, err := fmt.Fprintln(cmd.OutOrStdout(), text)
	return err
}
