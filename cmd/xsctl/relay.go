package main

import (
	"fmt"
	"log"
	"net/netip"
	"os"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/xensock/xensock/internal/admin/relay"
	"github.com/xensock/xensock/internal/cli"
)

func relayCommand() *cobra.Command {
	var cfg relay.Config
	var expose, neighbours []string
	var keyFile string
	cmd := &cobra.Command{
		Use:   "relay",
		Short: "Carry unmodified programs' TCP connections through shared memory",
		Long: `Find the relays of the guests that share memory with this one, and carry TCP
connections to and from them until interrupted. Outgoing connections are those of
"xsctl run" and of --cgroup. Incoming ones may reach only the ports of --expose.

Relayed traffic does not pass the firewall rules of any interface but lo, so
--expose stands in for them.`,
		Example: "  xsctl relay --expose 5201,6379 --cgroup /system.slice/backup.service",
		Args:    withHint(cobra.NoArgs),
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			for _, text := range expose {
				port, err := strconv.ParseUint(text, 10, 16)
				if err != nil {
					return cli.UsageError(cmd, fmt.Errorf("--expose %q: use ports from 1 to 65535", text))
				}
				cfg.Expose = append(cfg.Expose, uint16(port))
			}
			cfg.Expose = slices.Compact(slices.Sorted(slices.Values(cfg.Expose)))
			for _, text := range neighbours {
				a, err := netip.ParseAddr(text)
				if err != nil {
					return cli.UsageError(cmd, fmt.Errorf("--neighbour %q: use an IP address", text))
				}
				cfg.Neighbours = append(cfg.Neighbours, a)
			}
			if cmd.Flags().Changed("key-file") {
				if cfg.Key, err = os.ReadFile(keyFile); err != nil {
					return fmt.Errorf("--key-file: %w", err)
				}
			}
			cfg.Log = log.New(cmd.OutOrStdout(), "", 0)
			ctx, stop := cli.Interruptible(cmd.Context())
			defer stop()
			return relay.Run(ctx, cfg)
		},
	}
	f := cmd.Flags()
	f.StringSliceVar(&expose, "expose", nil, "local `ports` that neighbours may reach")
	f.StringArrayVar(&cfg.Cgroups, "cgroup", nil, "also relay the new connections of this `cgroup`, and of those below it")
	f.StringVar(&keyFile, "key-file", "", "`file` with a secret that all relays of the group have; needed under Xen")
	f.StringSliceVar(&neighbours, "neighbour", nil, "also try these `addresses`, whose beacons do not come here")
	f.BoolVar(&cfg.NoBeacon, "no-beacon", false, "neither send beacons nor listen for them")
	f.Uint16Var(&cfg.Port, "port", relay.DefaultPort, "TCP and UDP `port` of all relays of the group")
	f.StringVar(&cfg.Region, "region", "", "`path` of the one region to use (default all of this guest's)")
	f.IntVar(&cfg.MaxConnections, "max-connections", relay.DefaultMaxConnections, "while this `number` are relayed, new connections go directly")
	return cmd
}
