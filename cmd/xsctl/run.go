package main

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/xensock/xensock/internal/admin/redirect"
	"github.com/xensock/xensock/internal/admin/relay"
)

func runCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run -- COMMAND [ARGUMENT...]",
		Short: "Run a program whose TCP connections to neighbours go through the relay",
		Long: `Move into the cgroup that "xsctl relay" steers, and become the command. Its TCP
connections to the ports that neighbours expose, and those of its children, go
through shared memory. All else is untouched.

Changing cgroups takes root. To run as another user, put setpriv or runuser
before the command.`,
		Example: "  xsctl run -- iperf3 -c vm2",
		Args:    withHint(cobra.MinimumNArgs(1)),
		RunE: func(cmd *cobra.Command, args []string) error {
			program, err := exec.LookPath(args[0])
			if err != nil {
				return err
			}
			root, err := redirect.Root()
			if err != nil {
				return err
			}
			cgroup, err := redirect.RunCgroup(root)
			if err != nil {
				return err
			} else if err := redirect.Enter(cgroup); err != nil {
				return err
			}
			if !relay.Running() {
				cmd.PrintErrf("xsctl: %v, so connections go directly until one is (start xsctl relay)\n", relay.ErrAbsent)
			}
			return fmt.Errorf("running %s: %w", program, syscall.Exec(program, args, os.Environ()))
		},
	}
	cmd.Flags().SetInterspersed(false)
	return cmd
}
