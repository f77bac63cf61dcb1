package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/xensock/xensock/internal/admin/relay"
	"github.com/xensock/xensock/internal/admin/sockdiag"
	"github.com/xensock/xensock/internal/cli"
)

type flowsReport struct {
	Relay      bool              `json:"relay"`
	Neighbours []relay.Neighbour `json:"neighbours"`
	Flows      []relay.Flow      `json:"flows"`
}

var pathWords = map[relay.Path]string{
	relay.Direct:     "direct",
	relay.Movable:    "direct; to a neighbour, and could be moved",
	relay.NotExposed: "direct; to a neighbour, and could be moved if its port were exposed",
	relay.Relayed:    "relayed through shared memory",
	relay.RelayedTCP: "relayed, but over the network for now",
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
		Args: withHint(cobra.NoArgs),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if interval <= 0 {
				return cli.UsageError(cmd, fmt.Errorf("--interval is %v: use a positive time", interval))
			}
			report, err := measureFlows(interval)
			if err != nil {
				return err
			} else if asJSON {
				return json.NewEncoder(cmd.OutOrStdout()).Encode(report)
			}
			table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
			fmt.Fprintln(table, "LOCAL\tPEER\tSENT MB/s\tRECEIVED MB/s\tPATH")
			for _, f := range report.Flows {
				fmt.Fprintf(table, "%v\t%v\t%.3f\t%.3f\t%s\n", f.Local, f.Peer, float64(f.Sending)/1e6, float64(f.Receiving)/1e6, pathWords[f.Path])
			}
			for _, n := range report.Neighbours {
				fmt.Fprintf(table, "%v is a neighbour, with the ports %v\n", n.Addr, n.Ports)
			}
			if !report.Relay {
				fmt.Fprintln(table, "Neighbours are not known: start xsctl relay here and in the other guests.")
			}
			return table.Flush()
		},
	}
	cmd.Flags().DurationVar(&interval, "interval", time.Second, "how long to measure")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func measureFlows(interval time.Duration) (report flowsReport, err error) {
	before, err := sockdiag.Connections()
	if err != nil {
		return report, err
	}
	start := time.Now()
	time.Sleep(interval)
	after, err := sockdiag.Connections()
	if err != nil {
		return report, err
	}
	between := time.Since(start)
	status, err := relay.AskStatus()
	if err != nil && !errors.Is(err, relay.ErrAbsent) {
		return report, err
	}
	return flowsReport{err == nil, append([]relay.Neighbour{}, status.Neighbours...), status.Flows(before, after, between)}, nil
}
