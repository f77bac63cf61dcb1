package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/xensock/xensock/internal/admin/virt"
)

func regionRestore() *cobra.Command {
	var f hostFlags
	cmd := &cobra.Command{
		Use:   "restore",
		Short: "Create the regions of xsctl attach again, after a reboot",
		Long: `Create the regions of xsctl attach again, after the host has rebooted. Regions
that exist keep their contents. xensock-regions.service runs this before libvirt starts.`,
		Args: withHint(cobra.NoArgs),
		RunE: func(cmd *cobra.Command, _ []string) error {
			regions, err := f.Store.Restore()
			if f.asJSON {
				return errors.Join(err, printJSON(cmd.OutOrStdout(), map[string][]virt.RegionReport{"regions": regions}))
			}
			for _, r := range regions {
				writeRegion(cmd.OutOrStdout(), r)
			}
			if len(regions) == 0 && err == nil {
				cmd.Printf("%s records no region.\n", f.Store)
			}
			return err
		},
	}
	f.addStore(cmd)
	return cmd
}
