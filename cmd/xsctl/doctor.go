package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/xensock/xensock/internal/admin/doctor"
	"github.com/xensock/xensock/internal/admin/render"
)

func doctorCommand() *cobra.Command {
	var f hostFlags
	var o doctor.Options
	cmd := &cobra.Command{
		Use:   "doctor [REGION...]",
		Short: "Check a guest or a host, and say how to cure what is wrong",
		Long: `Check what xensock needs, and give the cure for each fault. It changes no
region or domain, and its exit status is 1 if anything is broken.

In a guest, run it as the user who runs the jobs. It checks the hypervisor, the
domain ID, devices, permissions, the memory's type and speed, atomic instructions,
free space or grants, drains, and whether Open MPI loads the component. Under Xen
it also shows the interlock against saves. Its test of grants clears one that an
ended process has left behind.

On a host it checks libvirt, QEMU's devices, the region files and the domains.
REGION names files or devices to check instead of those that it would find.`,
		Example: "  xsctl doctor\n  xsctl doctor --connect qemu:///session\n  xsctl doctor --ompi-info /opt/openmpi/bin/ompi_info",
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if o.Sources, err = f.sources(cmd, args); err != nil {
				return err
			}
			checks := doctor.Examine(cmd.Context(), o)
			broken := 0
			for _, c := range checks {
				if c.Result == doctor.Broken {
					broken++
				}
			}
			if f.asJSON {
				err = render.JSON(cmd.OutOrStdout(), render.DoctorJSON{Healthy: broken == 0, Checks: checks})
			} else {
				err = render.Checks(cmd.OutOrStdout(), checks)
			}
			if err == nil && broken > 0 {
				err = fmt.Errorf("%d of %d checks found something broken", broken, len(checks))
			}
			return err
		},
	}
	f.addSourceFlags(cmd)
	cmd.Flags().StringVar(&o.OmpiInfo, "ompi-info", "ompi_info", "Open MPI's `PROGRAM` of that name; if empty, the component is not checked")
	return cmd
}
