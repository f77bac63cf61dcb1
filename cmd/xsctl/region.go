package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/admin/drain"
	"github.com/xensock/xensock/internal/admin/render"
	"github.com/xensock/xensock/internal/admin/virt"
	"github.com/xensock/xensock/internal/base/bytesize"
	"github.com/xensock/xensock/internal/sys/machine"
)

func regionCreate() *cobra.Command {
	var sizeFlag, modeFlag, deviceFlag string
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "create PATH --size SIZE",
		Short: "Create a region file for guests to share",
		Long: `Create a region file for guests to share, and allocate its memory.

A file that already holds data is never changed, so running this twice is harmless.`,
		Example: "  xsctl region create /dev/shm/xensock --size 64M",
		Args: withUsageHint(func(_ *cobra.Command, args []string) error {
			if len(args) != 1 || args[0] == "" {
				return errors.New("name one file to create, such as /dev/shm/xensock")
			}
			return nil
		}),
		RunE: func(cmd *cobra.Command, args []string) error {
			if sizeFlag == "" {
				return errors.New("give the region's size, such as --size 64M")
			}
			size, err := bytesize.Parse(sizeFlag)
			if err != nil {
				return fmt.Errorf("--size: %w", err)
			}
			var mode virt.Mode
			if err := mode.UnmarshalText([]byte(modeFlag)); err != nil {
				return fmt.Errorf("--mode: %w", err)
			}
			device, err := grant.ParseDevice(deviceFlag)
			if err != nil {
				return fmt.Errorf("--device: %w", err)
			}
			path := args[0]
			created, err := grant.CreateRegionFor(device, path, size, fs.FileMode(mode))
			if err != nil {
				return err
			}
			if cmd.Flags().Changed("mode") {
				if err := os.Chmod(path, fs.FileMode(mode)); err != nil {
					return err
				}
			}
			if asJSON {
				return render.JSON(cmd.OutOrStdout(), render.CreatedJSON{Path: path, Size: size, Created: created})
			} else if created {
				cmd.Printf("Created region %s of %s.\n", path, bytesize.Format(size))
			} else {
				cmd.Printf("%s is already a region of %s.\n", path, bytesize.Format(size))
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&sizeFlag, "size", "", "a power of two from 1M (4M for pmem) to 64G")
	cmd.Flags().StringVar(&deviceFlag, "device", string(grant.Ivshmem), "the device that guests will get it through: ivshmem or pmem")
	cmd.Flags().StringVar(&modeFlag, "mode", "0600", "the file's permissions, in octal; QEMU must be able to read and write it")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func regionStatus() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "status [PATH]",
		Short: "Show a region's free space and its guests",
		Long: `Show a region's free space, the kind and speed of its memory, and its guests.
In a guest, PATH defaults to the first region that you may open.

If it may write to the region, this first clears and frees the pages of this
machine's dead processes. Those of another guest count as alive until that guest
notices. While this guest is drained, it writes nothing.`,
		Args: withUsageHint(cobra.MaximumNArgs(1)),
		RunE: func(cmd *cobra.Command, args []string) error {
			status, err := drain.Inspect(optionalPath(args))
			if err != nil {
				return err
			}
			if asJSON {
				return render.JSON(cmd.OutOrStdout(), render.RegionToJSON(status))
			}
			if err := render.Region(cmd.OutOrStdout(), status); err != nil || len(args) > 0 {
				return err
			}
			if others := slices.DeleteFunc(grant.RegionDevices(), func(path string) bool { return path == status.Path }); len(others) > 0 {
				cmd.Printf("\nOther devices, which can be given as PATH:\n  %s\n", strings.Join(others, "\n  "))
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func regionReclaim() *cobra.Command {
	var domain uint32
	var uuidFlag string
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "reclaim [PATH] [--domain N | --uuid UUID]",
		Short: "Free the pages of a guest that is dead",
		Long: `Clear and free the pages of a guest that is dead, and free its domain ID. With
neither flag, list the candidates. In a guest, PATH defaults to its first region.

A paused guest looks the same as a dead one, so ask the hypervisor first. A guest
that wakes up after this can still write to pages that others now use.`,
		Example: "  xsctl region reclaim /dev/shm/xensock --domain 2",
		Args:    withUsageHint(cobra.MaximumNArgs(1)),
		RunE: func(cmd *cobra.Command, args []string) error {
			var wanted string
			var matches func(grant.GuestStatus) bool
			switch byDomain, byUUID := cmd.Flags().Changed("domain"), cmd.Flags().Changed("uuid"); {
			case byDomain && byUUID:
				return errors.New("give --domain or --uuid, not both")
			case byDomain:
				wanted = fmt.Sprintf("domain ID %d", domain)
				matches = func(g grant.GuestStatus) bool { return g.Domain == grant.DomainID(domain) }
			case byUUID:
				uuid, err := machine.ParseUUID(uuidFlag)
				if err != nil {
					return fmt.Errorf("--uuid: %w", err)
				}
				wanted = "UUID " + machine.FormatUUID(uuid)
				matches = func(g grant.GuestStatus) bool { return g.UUID == uuid && uuid != [16]byte{} }
			}
			path := optionalPath(args)
			status, err := drain.Inspect(path)
			if err != nil {
				return err
			}
			if matches == nil {
				status.Guests = slices.DeleteFunc(status.Guests, func(g grant.GuestStatus) bool { return g.Self })
				if asJSON {
					return render.JSON(cmd.OutOrStdout(), map[string][]render.GuestJSON{"candidates": render.RegionToJSON(status).Guests})
				}
				return listCandidates(cmd, path, status)
			}
			i := slices.IndexFunc(status.Guests, matches)
			if i < 0 {
				return fmt.Errorf("region %s has no guest with %s (xsctl region status lists its guests)", status.Path, wanted)
			}
			dead := status.Guests[i]
			freed, err := grant.ReclaimGuest(status.Path, dead)
			if err != nil {
				return err
			}
			if asJSON {
				return render.JSON(cmd.OutOrStdout(), render.ReclaimedJSON{Guest: render.RegionToJSON(status).Guests[i], Freed: freed})
			}
			cmd.Printf("Reclaimed domain %d (%s): %s freed.\n", dead.Domain, render.GuestName(dead), bytesize.Format(freed))
			if freed < dead.Held {
				cmd.Printf("Its peers still hold the other %s.\n", bytesize.Format(dead.Held-freed))
			}
			return nil
		},
	}
	cmd.Flags().Uint32Var(&domain, "domain", 0, "the dead guest's domain ID")
	cmd.Flags().StringVar(&uuidFlag, "uuid", "", "the dead guest's UUID")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func listCandidates(cmd *cobra.Command, path string, status grant.RegionStatus) error {
	if len(status.Guests) == 0 {
		cmd.Printf("Region %s has no other guest, so there is nothing to reclaim.\n", status.Path)
		return nil
	}
	if err := render.Guests(cmd.OutOrStdout(), status.Guests); err != nil {
		return err
	}
	command := cmd.CommandPath()
	if path != "" {
		command += " " + path
	}
	cmd.Printf("\nNothing was reclaimed. If one of these guests is dead, and not just paused, run\n  %s --domain N\nwith its number from the first column.\n", command)
	return nil
}

func regionScrub() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "scrub [PATH]",
		Short: "Clear old messages that an earlier release left in free pages",
		Long: `Clear the free pages of a region. Earlier releases freed pages without clearing
them, so run this once all of a region's guests have been upgraded. In a guest,
PATH defaults to its first region.

It is safe while the region is in use, and leaves alone the pages that are held.
Those of a dead guest are cleared by xsctl region reclaim.`,
		Example: "  xsctl region scrub /dev/shm/xensock",
		Args:    withUsageHint(cobra.MaximumNArgs(1)),
		RunE: func(cmd *cobra.Command, args []string) error {
			cleared, err := grant.ScrubRegion(optionalPath(args))
			switch {
			case err != nil:
				return err
			case asJSON:
				return render.JSON(cmd.OutOrStdout(), map[string]int64{"cleared_bytes": cleared})
			case cleared == 0:
				cmd.Println("No free page held any data.")
			default:
				cmd.Printf("Cleared %s of free pages that held data.\n", bytesize.Format(cleared))
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func regionRestore() *cobra.Command {
	var f hostFlags
	cmd := &cobra.Command{
		Use:   "restore",
		Short: "Create the regions of xsctl attach again, after a reboot",
		Long: `Create the regions of xsctl attach again, after the host has rebooted. Regions
that exist keep their contents. xensock-regions.service runs this before libvirt starts.`,
		Args: withUsageHint(cobra.NoArgs),
		RunE: func(cmd *cobra.Command, _ []string) error {
			regions, err := f.Store.Restore()
			if f.asJSON {
				return errors.Join(err, render.JSON(cmd.OutOrStdout(), map[string][]virt.RegionReport{"regions": regions}))
			}
			for _, r := range regions {
				render.RegionChange(cmd.OutOrStdout(), r)
			}
			if len(regions) == 0 && err == nil {
				cmd.Printf("%s records no region.\n", f.Store)
			}
			return err
		},
	}
	f.addStoreFlags(cmd)
	return cmd
}
