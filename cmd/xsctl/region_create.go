package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/admin/virt"
	"github.com/xensock/xensock/internal/base/bytesize"
)

type createdJSON struct {
	Path    string `json:"path"`
	Size    int64  `json:"size_bytes"`
	Created bool   `json:"created"`
}

func regionCreate() *cobra.Command {
	var sizeFlag, modeFlag, deviceFlag string
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "create PATH --size SIZE",
		Short: "Create a region file for guests to share",
		Long: `Create a region file for guests to share, and allocate its memory.

A file that already holds data is never changed, so running this twice is harmless.`,
		Example: "  xsctl region create /dev/shm/xensock --size 64M",
		Args: withHint(func(_ *cobra.Command, args []string) error {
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
				return printJSON(cmd.OutOrStdout(), createdJSON{path, size, created})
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
