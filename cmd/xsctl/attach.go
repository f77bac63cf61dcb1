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

virtio-pmem comes with an interlock: a small ivshmem device, which makes libvirt
refuse to migrate, save or snapshot the guest until xsctl drain has unplugged it.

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
	addPrintFlag(cmd, &format)
	flags := cmd.Flags()
	flags.Func("size", "the region's `SIZE`, a power of two (default "+bytesize.Format(virt.DefaultSize)+")", func(s string) (err error) {
		spec.Size, err = bytesize.Parse(s)
		if err == nil && spec.Size == 0 {
			err = errors.New("a region cannot be empty")
		}
		return err
	})
	flags.Func("device", "the `KIND` of device: ivshmem or pmem (default: the one that is cached on this host, or pmem for Secure Boot)", func(s string) (err error) {
		spec.Device, err = grant.ParseDevice(s)
		return err
	})
	flags.Func("owner", "the file's `USER:GROUP` (default: QEMU's, or with --print yours)", func(s string) error {
		owner, err := virt.ParseOwner(s)
		spec.Owner = &owner
		return err
	})
	flags.Func("mode", "the file's `MODE`, in octal (default 0600)", func(s string) error { return spec.Mode.UnmarshalText([]byte(s)) })
	devices := []string{string(grant.Ivshmem), string(grant.Pmem)}
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("device", cobra.FixedCompletions(devices, cobra.ShellCompDirectiveNoFileComp)))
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
virtio-pmem cannot be unplugged, and stays until the guest is shut down.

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
