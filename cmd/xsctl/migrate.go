package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/xensock/xensock/internal/admin/drain"
	"github.com/xensock/xensock/internal/admin/render"
	"github.com/xensock/xensock/internal/admin/virt"
	"github.com/xensock/xensock/internal/cli"
)

func migrate() *cobra.Command {
	var f hostFlags
	var how virt.Transfer
	var remote string
	cmd := &cobra.Command{
		Use:   "migrate DOMAIN URI",
		Short: "Move a running libvirt domain to another host, and keep its links",
		Long: `Drain a guest's links to TCP, migrate it live with its definition, and give it the
destination's regions. Links to its new neighbours then move to shared memory.

This host's libvirt daemon must be able to connect to URI, and the destination
needs xsctl. If the guest does not arrive, or on Ctrl-C, everything is put back.`,
		Example: "  xsctl migrate vm1 qemu+ssh://host2/system\n  xsctl migrate vm1 qemu+tls://host2/system --remote-xsctl 'ssh admin@host2 sudo xsctl'",
		Args: withUsageHint(func(_ *cobra.Command, args []string) error {
			if len(args) != 2 {
				return errors.New("name one domain, and the destination's URI")
			}
			return nil
		}),
		RunE: func(cmd *cobra.Command, args []string) error {
			to, err := virt.ParseDestination(args[1], remote)
			if err != nil {
				return err
			}
			return f.move(cmd, "Migrated", func(ctx context.Context, h *virt.Host) (*virt.Move, error) {
				return h.Migrate(ctx, args[0], to, how, f.Options)
			})
		},
	}
	f.addDryRunFlags(cmd)
	f.completeDomains(cmd)
	f.addTimeoutFlag(cmd, "how long the drain may take; the migration has no limit")
	flags := cmd.Flags()
	flags.StringVar(&remote, "remote-xsctl", "", "a shell `COMMAND` that runs xsctl on the destination (default: ssh to the URI's host)")
	flags.StringVar(&how.URI, "migrateuri", "", "the `URI` for the guest's memory, such as tcp://HOST")
	flags.Uint64Var(&how.Bandwidth, "bandwidth", 0, "send at most this many `MIB` a second")
	flags.BoolVar(&how.Tunnelled, "tunnelled", false, "send the guest's memory through libvirt's connection")
	flags.BoolVar(&how.TLS, "tls", false, "encrypt QEMU's connection")
	flags.BoolVar(&how.AutoConverge, "auto-converge", false, "slow down a guest that changes its memory faster than it is sent")
	flags.BoolVar(&how.CopyStorageAll, "copy-storage-all", false, "copy the disks too")
	flags.BoolVar(&how.Unsafe, "unsafe", false, "migrate even if libvirt doubts that the disks are shared")
	return cmd
}

func migrateReceive() *cobra.Command {
	var f hostFlags
	cmd := &cobra.Command{
		Use:    virt.ServeCommand,
		Short:  "Do the destination's part of xsctl migrate, which runs this",
		Hidden: true,
		Args:   withUsageHint(cobra.NoArgs),
		RunE: func(cmd *cobra.Command, _ []string) error {
			var request virt.Request
			if err := json.NewDecoder(cmd.InOrStdin()).Decode(&request); err != nil {
				return fmt.Errorf("no request on standard input: %w (only xsctl migrate runs this; its --remote-xsctl must pass input on)", err)
			}
			if err := request.Check(); err != nil {
				return err
			}
			if !cmd.Flags().Changed("connect") {
				f.uri = request.URI
			}
			f.asJSON = true
			f.DryRun = f.DryRun || request.DryRun
			return f.move(cmd, "", func(ctx context.Context, h *virt.Host) (*virt.Move, error) {
				return h.Serve(ctx, request, f.Options)
			})
		},
	}
	f.addDryRunFlags(cmd)
	return cmd
}

func drainCommand() *cobra.Command {
	var f drainFlags
	cmd := &cobra.Command{
		Use:   "drain [DOMAIN]",
		Short: "Move a guest's links to TCP, before another tool migrates or saves it",
		Long: `Move a guest's links to TCP, and wait until none of its processes holds shared
memory. One that does not let go in time is named, and everything is put back.

With a DOMAIN, run this on its libvirt host. It also unplugs ivshmem devices and
interlocks, and notes them in the running domain for xsctl resume. With none, run it
as root inside the guest, as for Xen.`,
		Example: "  xsctl drain vm1 && virsh managedsave vm1\n  xsctl drain",
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				return f.move(cmd, "Drained", func(ctx context.Context, h *virt.Host) (*virt.Move, error) {
					return h.Drain(ctx, args[0], f.Options)
				})
			}
			if f.DryRun {
				return f.dryRunInGuest(cmd, true)
			}
			ctx, stop := cli.Interruptible(cmd.Context())
			defer stop()
			ctx, cancel := context.WithTimeoutCause(ctx, f.Timeout, fmt.Errorf("gave up after %v", f.Timeout))
			defer cancel()
			if err := drain.Start(ctx, f.regions...); err != nil {
				return err
			}
			return f.reportInGuest(cmd, true, "This guest is drained. Run xsctl resume when it has moved.")
		},
	}
	f.add(cmd)
	f.addTimeoutFlag(cmd, "how long processes may take to let go, and then the guest of each device")
	return cmd
}

// drainFlags are for drain and resume, which run either on the host or inside a guest.
type drainFlags struct {
	hostFlags
	regions []string
}

func (f *drainFlags) add(cmd *cobra.Command) {
	f.addDryRunFlags(cmd)
	f.completeDomains(cmd)
	cmd.Flags().StringArrayVar(&f.regions, "region", nil, "inside a guest, a region's `PATH` in place of its devices; may be repeated")
	cmd.Args = withUsageHint(func(cmd *cobra.Command, args []string) error {
		misplaced := []string{"connect", "state-dir"}
		where := "on the host, with a DOMAIN"
		if len(args) > 0 {
			misplaced = []string{"region"}
			where = "inside a guest, with no DOMAIN"
		}
		for _, flag := range misplaced {
			if cmd.Flags().Changed(flag) {
				return fmt.Errorf("--%s is for use %s", flag, where)
			}
		}
		return cobra.MaximumNArgs(1)(cmd, args)
	})
}

// dryRunInGuest says what a drain, or else a resumption, would do in this guest.
func (f *drainFlags) dryRunInGuest(cmd *cobra.Command, drained bool) error {
	holders, err := drain.DryRun(f.regions...)
	if err != nil {
		return err
	}
	text := "This guest would use shared memory again."
	if drained {
		text = "This guest would be drained. These would have to let go: " + cmp.Or(strings.Join(holders, "; "), "none") + "."
	}
	return f.reportInGuest(cmd, drained, render.DryRunHeading+"\n"+text)
}

func (f *drainFlags) reportInGuest(cmd *cobra.Command, drained bool, text string) error {
	if f.asJSON {
		return render.JSON(cmd.OutOrStdout(), map[string]bool{"drained": drained, "dry_run": f.DryRun})
	}
	_, err := fmt.Fprintln(cmd.OutOrStdout(), text)
	return err
}

func resume() *cobra.Command {
	var f drainFlags
	cmd := &cobra.Command{
		Use:   "resume [DOMAIN]",
		Short: "Let a drained guest use shared memory again",
		Long: `End a guest's drain. Its links move back to shared memory by themselves.

With a DOMAIN, run this on the libvirt host where it is now. It gets that host's
region for each of its groups, in its definition too. Given the UUID of a domain
that has left, this clears what its drain left behind. With no DOMAIN, run it as
root inside the guest.

Running this twice is harmless.`,
		Example: "  virsh start vm1 && xsctl resume vm1\n  xsctl resume",
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				return f.move(cmd, "Resumed", func(ctx context.Context, h *virt.Host) (*virt.Move, error) {
					return h.Resume(ctx, args[0], f.Options)
				})
			}
			if f.DryRun {
				return f.dryRunInGuest(cmd, false)
			} else if err := drain.End(f.regions...); err != nil {
				return err
			}
			return f.reportInGuest(cmd, false, "This guest may use shared memory again.")
		},
	}
	f.add(cmd)
	f.addTimeoutFlag(cmd, "how long the guest may take to let go of a device that a failed drain has asked for")
	return cmd
}
