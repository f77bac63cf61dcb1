package main

import (
	"encoding/json"
	"fmt"
	"log"
	"net/netip"
	"os"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/xensock/xensock/internal/admin/relay"
	"github.com/xensock/xensock/internal/admin/render"
	"github.com/xensock/xensock/internal/base/typed"
	"github.com/xensock/xensock/internal/cli"
	"github.com/xensock/xensock/internal/rank/keyfile"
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

The relay is for bulk transfers. It makes small round trips and short connections
many times slower.

Relayed traffic does not pass the firewall rules of any interface but lo, so
--expose stands in for them.`,
		Example: "  xsctl relay --expose 873,5201-5204 --cgroup /system.slice/backup.service",
		Args:    withUsageHint(cobra.NoArgs),
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			cfg.Expose, err = relay.ParsePorts(strings.Join(expose, ","))
			if err != nil {
				return cli.UsageError(cmd, fmt.Errorf("--expose %w", err))
			}
			for _, text := range typed.List(strings.Join(neighbours, ",")) {
				a, err := netip.ParseAddr(text)
				if err != nil {
					return cli.UsageError(cmd, fmt.Errorf("--neighbour %q: use an IP address, with no port or prefix length", text))
				}
				cfg.Neighbours = append(cfg.Neighbours, a)
			}
			if cmd.Flags().Changed("key-file") {
				saved, err := os.ReadFile(keyFile)
				if err != nil {
					return fmt.Errorf("--key-file: %w", err)
				}
				// A blank file must give a key that is too short, and not nil, which is no key.
				cfg.Key = append([]byte{}, keyfile.Secret(saved)...)
			}
			cfg.Log = log.New(cmd.OutOrStdout(), "", 0)
			cfg.OnReady = func() { notifySystemd(cfg.Log) }
			ctx, stop := cli.Interruptible(cmd.Context())
			defer stop()
			return relay.Run(ctx, cfg)
		},
	}
	f := cmd.Flags()
	f.SetNormalizeFunc(withAmericanSpelling)
	f.StringArrayVar(&expose, "expose", nil, "local `ports` that neighbours may reach, such as 80,5000-5003")
	f.StringArrayVar(&cfg.Cgroups, "cgroup", nil, "also relay the new connections of this `cgroup`, and of those below it")
	f.StringVar(&keyFile, "key-file", "", "`file` with a secret that all relays of the group have; needed under Xen")
	f.StringArrayVar(&neighbours, "neighbour", nil, "also try these `addresses`, whose beacons do not come here")
	f.BoolVar(&cfg.NoBeacon, "no-beacon", false, "neither send beacons nor listen for them")
	f.Uint16Var(&cfg.Port, "port", relay.DefaultPort, "TCP and UDP `port` of all relays of the group, which use the next TCP port too")
	f.StringVar(&cfg.Region, "region", "", "`path` of the one region to use (default all of this guest's)")
	f.IntVar(&cfg.MaxConnections, "max-connections", relay.DefaultMaxConnections, "while this `number` are relayed, new connections go directly")
	return cmd
}

// notifySystemd does nothing unless systemd has started this process, and is waiting for it.
func notifySystemd(logger *log.Logger) {
	if _, err := daemon.SdNotify(false, daemon.SdNotifyReady); err != nil {
		logger.Printf("cannot tell systemd that the relay is ready: %v", err)
	}
}

// withAmericanSpelling makes --neighbor mean --neighbour.
func withAmericanSpelling(_ *pflag.FlagSet, name string) pflag.NormalizedName {
	return pflag.NormalizedName(strings.Replace(name, "neighbor", "neighbour", 1))
}

func flows() *cobra.Command {
	var interval time.Duration
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "flows",
		Short: "Show this guest's TCP connections, and which could use shared memory",
		Long: `Show each TCP connection of this guest with its throughput, the busiest first.
Those whose peer is a neighbour are marked, if "xsctl relay" is running here and
there. A connection that could be moved is relayed the next time that its client
makes it under "xsctl run" or --cgroup.`,
		Args: withUsageHint(cobra.NoArgs),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if interval <= 0 {
				return cli.UsageError(cmd, fmt.Errorf("--interval is %v: use a positive time", interval))
			}
			report, err := relay.MeasureFlows(interval)
			if err != nil {
				return err
			}
			if asJSON {
				return json.NewEncoder(cmd.OutOrStdout()).Encode(report)
			}
			return render.Flows(cmd.OutOrStdout(), report)
		},
	}
	cmd.Flags().DurationVar(&interval, "interval", time.Second, "how long to measure")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}
