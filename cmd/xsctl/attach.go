package main

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/spf13/cobra"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/admin/virt"
	"github.com/xensock/xensock/internal/base/bytesize"
	"github.com/xensock/xensock/internal/cli"
)

func attach() *cobra.Command {
	var f hostFlags
	var spec virt.RegionSpec
	var format string
	cmd := &cobra.Command{
		Use:   "attach DOMAIN...",
		Short: "Give libvirt domains a region to share",
		Long: `Create the group's region, and add its device to running guests and to their
definitions. Domains of one group can read and write all of its region.

This also makes the room that the device needs in each definition, lets guests
open the region under AppArmor or SELinux, and enables the services that look
after it. It names the guests that must be shut down and started to get it.

virtio-pmem comes with an interlock: a small ivshmem device, which makes libvirt
refuse to migrate, save or snapshot the guest until xsctl drain has unplugged it.
A guest with an NVDIMM cannot be migrated or saved at all.

Running this twice is harmless. If a step fails, the earlier ones are undone.

With --print, create the region and print what adds it to a guest. That takes no
domains and no libvirt.`,
		Example: "  xsctl attach vm1 vm2\n  xsctl attach --group blue --size 256M vm3 vm4\n  xsctl attach --print qemu",
		Args: withUsageHint(func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("print") {
				return checkPrint(format, args)
			}
			return needDomains(cmd, args)
		}),
		RunE: func(cmd *cobra.Command, args []string) error {
			if format != "" {
				return printDevice(cmd, &f, spec, format)
			}
			return f.change(cmd, func(ctx context.Context, h *virt.Host) (*virt.Report, error) {
				return h.Attach(ctx, args, f.Options, spec)
			})
		},
	}
	f.addAttachFlags(cmd)
	f.completeDomains(cmd)
	addPrintFlag(cmd, &format)
	addSizeFlag(cmd, &spec.Size, "what the guests' CPUs call for, and at least "+bytesize.Format(virt.DefaultSize))
	flags := cmd.Flags()
	flags.Func("device", "the `KIND` of device: ivshmem, pmem or nvdimm (default: the first that suits the host and the guests)", func(s string) (err error) {
		spec.Device, err = grant.ParseDevice(s)
		return err
	})
	flags.Func("owner", "the file's `USER:GROUP` (default: QEMU's, or with --print yours)", func(s string) error {
		owner, err := virt.ParseOwner(s)
		spec.Owner = &owner
		return err
	})
	flags.Func("mode", "the file's `MODE`, in octal (default 0600)", func(s string) error { return spec.Mode.UnmarshalText([]byte(s)) })
	devices := []string{string(grant.Ivshmem), string(grant.Pmem), string(grant.NVDIMM)}
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("device", cobra.FixedCompletions(devices, cobra.ShellCompDirectiveNoFileComp)))
	return cmd
}

// addSizeFlag adds --size. byDefault describes what is chosen without it.
func addSizeFlag(cmd *cobra.Command, size *int64, byDefault string) {
	cmd.Flags().Func("size", "the region's `SIZE`, a power of two (default: "+byDefault+")", func(s string) (err error) {
		*size, err = bytesize.Parse(s)
		if err == nil && *size == 0 {
			err = errors.New("a region cannot be empty")
		}
		return err
	})
}

func resize() *cobra.Command {
	var f hostFlags
	var size int64
	cmd := &cobra.Command{
		Use:   "resize",
		Short: "Give a group a larger or a smaller region",
		Long: `Replace a group's region with one of another size, in all of its domains. Running
guests are drained, so their jobs carry on over TCP for a moment, and then move
to the new region. If a guest does not let go, everything is put back.

Guests that cannot change their device while they run keep the old region, and
get the new one when they are shut down and started. The command names them.`,
		Example: "  xsctl resize\n  xsctl resize --group blue --size 1G",
		Args: withUsageHint(func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return errors.New("give the size with --size and the group with --group, and name no domain")
			}
			return nil
		}),
		RunE: func(cmd *cobra.Command, _ []string) error {
			return f.change(cmd, func(ctx context.Context, h *virt.Host) (*virt.Report, error) {
				return h.Resize(ctx, size, f.Options)
			})
		},
	}
	f.addAttachFlags(cmd)
	addSizeFlag(cmd, &size, "what the guests' CPUs call for, if that is more than it has")
	return cmd
}

func detach() *cobra.Command {
	var f hostFlags
	var force bool
	cmd := &cobra.Command{
		Use:   "detach DOMAIN...",
		Short: "Take a region away from libvirt domains",
		Long: `Remove the group's device from running guests and from their definitions, and
delete the region once no domain has it. A guest that is using it is refused.
virtio-pmem and NVDIMM cannot be unplugged, and stay until the guest is shut down.
With a domain's last region go the other changes that attach made to it.

Running this twice is harmless. If a step fails, the earlier ones are undone.`,
		Example: "  xsctl detach vm1 vm2",
		Args:    withUsageHint(needDomains),
		RunE: func(cmd *cobra.Command, args []string) error {
			return f.change(cmd, func(ctx context.Context, h *virt.Host) (*virt.Report, error) {
				return h.Detach(ctx, args, f.Options, force)
			})
		},
	}
	f.addAttachFlags(cmd)
	f.completeDomains(cmd)
	cmd.Flags().BoolVar(&force, "force", false, "unplug the device even from under processes that use it")
	return cmd
}

func watch() *cobra.Command {
	var f hostFlags
	cmd := &cobra.Command{
		Use:   "watch",
		Short: "Free the pages of libvirt domains as they stop",
		Long: `Follow libvirt's events, and free the pages of each domain that has stopped for
good. Those of a paused or saved domain are never freed.

This runs until it is interrupted, and waits for libvirt whenever that is away.
xensock-watch.service runs it under systemd.`,
		Args: withUsageHint(cobra.NoArgs),
		RunE: func(cmd *cobra.Command, _ []string) error {
			address, err := f.address()
			if err != nil {
				return err
			}
			ctx, stop := cli.Interruptible(cmd.Context())
			defer stop()
			w := virt.Watcher{Address: address, Store: f.Store, DryRun: f.DryRun, Emit: func(e virt.Event) {
				if f.asJSON {
					_ = json.NewEncoder(cmd.OutOrStdout()).Encode(e) // a full log must not stop the work
				} else {
					cmd.Println(e.Message)
				}
			}}
			w.Run(ctx)
			return nil
		},
	}
	f.addDryRunFlags(cmd)
	return cmd
}
