package main

import (
	"bufio"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/xensock/xensock/internal/admin/doctor"
)

type doctorJSON struct {
	Healthy bool           `json:"healthy"`
	Checks  []doctor.Check `json:"checks"`
}

func doctorCommand() *cobra.Command {
	var f hostFlags
	var o doctor.Options
	cmd := &cobra.Command{
		Use:   "doctor [REGION...]",
		Short: "Check a guest or a host, and say how to cure what is wrong",
		Long: `Check what xensock needs, and give the cure for each fault. It changes nothing,
and its exit status is 1 if anything is broken.

In a guest, run it as the user who runs the jobs. It checks the hypervisor, the
domain ID, devices, permissions, the memory's type and speed, free space or
grants, drains, and whether Open MPI loads the component.

On a host it checks libvirt, QEMU's devices, the region files and the domains.
REGION names files or devices to check instead of those that it would find.`,
		Example: "  xsctl doctor\n  xsctl doctor --connect qemu:///session\n  xsctl doctor --ompi-info /opt/openmpi/bin/ompi_info",
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if o.Sources, err = f.sources(cmd, args); err != nil {
				return err
			}
			checks, broken := doctor.Examine(cmd.Context(), o), 0
			for _, c := range checks {
				if c.Result == doctor.Broken {
					broken++
				}
			}
			if f.asJSON {
				err = printJSON(cmd.OutOrStdout(), doctorJSON{broken == 0, checks})
			} else {
				err = writeChecks(cmd.OutOrStdout(), checks)
			}
			if err == nil && broken > 0 {
				err = fmt.Errorf("%d of %d checks found something broken", broken, len(checks))
			}
			return err
		},
	}
	f.addSources(cmd)
	cmd.Flags().StringVar(&o.OmpiInfo, "ompi-info", "ompi_info", "Open MPI's `PROGRAM` of that name; if empty, the component is not checked")
	return cmd
}

func writeChecks(w io.Writer, checks []doctor.Check) error {
	const line = "  %-8s %-13s %s\n"
	out := bufio.NewWriter(w)
	fmt.Fprintln(out, "This machine")
	subject := ""
	for _, c := range checks {
		if c.Subject != subject {
			subject = c.Subject
			fmt.Fprintf(out, "\n%s\n", subject)
		}
		fmt.Fprintf(out, line, c.Result, c.Name, c.Detail)
		if c.Cure != "" {
			fmt.Fprintf(out, line, "", "", "Cure: "+c.Cure)
		}
	}
	return out.Flush()
}
