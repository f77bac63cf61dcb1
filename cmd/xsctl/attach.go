package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/admin/virt"
	"github.com/xensock/xensock/internal/base/bytesize"
)

func attach() *cobra.Command {
	var f hostFlags
	var wish virt.Wish
	var format string
	cmd := &cobra.Command{
		Use:   "attach DOMAIN...",
		Short: "Give libvirt domains a region to share",
		Long: `Create the group's region, and add its device to running guests and to their
definitions. Domains of one group can read and write all of its region.

Running this twice is harmless. If a step fails, the earlier ones are undone.

With --print, create the region and print what adds it to a guest. That takes no
domains and no libvirt.`,
		Example: "  xsctl attach vm1 vm2\n  xsctl attach --group blue --size 256M vm3 vm4\n  xsctl attach --print qemu",
		Args: withHint(func(cmd *cobra.Command, args []string) error {
			switch {
			case !cmd.Flags().Changed("print"):
				return needDomains(cmd, args)
			case format != "qemu" && format != "libvirt":
				return fmt.Errorf("--print takes qemu or libvirt, not %q", format)
			case len(args) > 0:
				return errors.New("--print changes no domain, so name none")
			}
			return nil
		}),
		RunE: func(cmd *cobra.Command, args []string) error {
			if format != "" {
				return printDevice(cmd, &f, wish, format)
			}
			return f.change(cmd, func(ctx context.Context, h *virt.Host) (*virt.Report, error) {
				return h.Attach(ctx, args, f.Options, wish)
			})
		},
	}
	f.addChange(cmd)
	flags := cmd.Flags()
	flags.StringVar(&format, "print", "", "print the device in this `FORMAT`: qemu or libvirt")
	flags.Func("size", "the region's `SIZE`, a power of two (default "+bytesize.Format(virt.DefaultSize)+")", func(s string) (err error) {
		if wish.Size, err = bytesize.Parse(s); err == nil && wish.Size == 0 {
			err = errors.New("a region cannot be empty")
		}
		return err
	})
	flags.Func("device", "the `KIND` of device: ivshmem or pmem (default: the one that is cached on this host, or pmem for Secure Boot)", func(s string) (err error) {
		wish.Device, err = grant.ParseDevice(s)
		return err
	})
	flags.Func("owner", "the file's `USER:GROUP` (default: QEMU's, or with --print yours)", func(s string) error {
		owner, err := virt.ParseOwner(s)
		wish.Owner = &owner
		return err
	})
	flags.Func("mode", "the file's `MODE`, in octal (default 0600)", func(s string) error { return wish.Mode.UnmarshalText([]byte(s)) })
	for name, words := range map[string][]string{"print": {"qemu", "libvirt"}, "device": {string(grant.Ivshmem), string(grant.Pmem)}} {
		cobra.CheckErr(cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)))
	}
	return cmd
}

// printDevice keeps standard output fit to paste.
func printDevice(cmd *cobra.Command, f *hostFlags, wish virt.Wish, format string) error {
	report, err := virt.Prepare(f.Options, wish)
	if err != nil {
		return err
	}
	f.noteReboot(report)
	text := strings.Join(report.Region.QEMUArgs(), " ")
	if format == "libvirt" {
		if text, err = report.Region.XML(); err != nil {
			return err
		}
	}
	if f.asJSON {
		return printJSON(cmd.OutOrStdout(), struct {
			*virt.Report
			Text string `json:"text"`
		}{report, text})
	}
	for _, note := range report.Notes {
		cmd.PrintErrln(note)
	}
	_, err = fmt.Fprintln(cmd.OutOrStdout(), text)
	return err
}
