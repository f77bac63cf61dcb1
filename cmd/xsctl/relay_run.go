package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"strconv"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/xensock/xensock/internal/admin/redirect"
	"github.com/xensock/xensock/internal/admin/relay"
	"github.com/xensock/xensock/internal/base/advice"
	"github.com/xensock/xensock/internal/base/typed"
	"github.com/xensock/xensock/internal/cli"
)

func runCommand() *cobra.Command {
	var need relay.Need
	var servers []string
	var require bool
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND [ARGUMENT...]",
		Short: "Run a program whose TCP connections to neighbours go through the relay",
		Long: `Move into the cgroup that "xsctl relay" steers, wait until the relay is ready,
and become the command. Its TCP connections to the ports that neighbours expose,
and those of its children, go through shared memory. All else is untouched.

The relay is for bulk transfers. It makes small round trips slower.

If nothing would be relayed, this says why and runs the command anyway, or with
--require fails. With any of its flags, it first waits for the cause to pass.

Changing cgroups takes root. To run as another user, put setpriv or runuser
before the command.`,
		Example: "  xsctl run -- iperf3 -c vm2\n  xsctl run --require --to vm2:5201 -- iperf3 -c vm2",
		Args:    withUsageHint(cobra.MinimumNArgs(1)),
		RunE: func(cmd *cobra.Command, args []string) error {
			if need.Wait < 0 {
				return cli.UsageError(cmd, fmt.Errorf("--wait is %v: use a positive time, or 0", need.Wait))
			}
			for _, text := range servers {
				addrs, err := resolveServer(cmd.Context(), text)
				if err != nil {
					return cli.UsageError(cmd, fmt.Errorf("--to %q: %w", text, err))
				}
				need.Servers = append(need.Servers, addrs...)
			}
			need.Patient = require || len(servers) > 0 || cmd.Flags().Changed("wait")
			program, err := exec.LookPath(args[0])
			if err != nil {
				return err
			}
			if err := enterRunCgroup(); err != nil {
				return err
			}
			err = need.Await(cmd.Context())
			err = advice.For(err, "start xsctl relay, or xensock-relay.service", relay.ErrAbsent)
			if err != nil && require {
				return fmt.Errorf("%s was not run, because its connections would go directly: %w", args[0], err)
			}
			if err != nil {
				cmd.PrintErrln("xsctl: connections go directly for now:", err)
			}
			err = syscall.Exec(program, args, os.Environ())
			return fmt.Errorf("running %s: %w", program, err)
		},
	}
	f := cmd.Flags()
	f.SetInterspersed(false)
	f.BoolVar(&require, "require", false, "fail, and do not run the command, if its connections would go directly")
	f.Func("to", "the servers that must be relayed, each as `HOST:PORT` (default: any port of any neighbour)", func(list string) error {
		entries := typed.List(list)
		if len(entries) == 0 {
			return errors.New(serverForm)
		}
		servers = append(servers, entries...)
		return nil
	})
	f.DurationVar(&need.Wait, "wait", relay.DefaultWait, "the longest `TIME` to wait; with 0, the relay is asked once")
	return cmd
}

func enterRunCgroup() error {
	root, err := redirect.Root()
	if err != nil {
		return err
	}
	cgroup, err := redirect.RunCgroup(root)
	if err != nil {
		return err
	}
	return redirect.Enter(cgroup)
}

const serverForm = "write a host and a port from 1 to 65535, as in vm2:5201 or [fd00::2]:5201"

// resolveServer returns all addresses of a HOST:PORT, since the command may call any of them.
func resolveServer(ctx context.Context, text string) (servers []netip.AddrPort, err error) {
	host, digits, splitErr := net.SplitHostPort(text)
	port, portErr := strconv.ParseUint(digits, 10, 16)
	if splitErr != nil || portErr != nil || host == "" || port == 0 {
		return nil, errors.New(serverForm)
	}
	addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	for _, a := range addrs {
		servers = append(servers, netip.AddrPortFrom(a.Unmap(), uint16(port)))
	}
	return servers, err
}
