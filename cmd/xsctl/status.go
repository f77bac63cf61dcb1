package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/xensock/xensock/internal/admin/inventory"
	"github.com/xensock/xensock/internal/admin/metrics"
	"github.com/xensock/xensock/internal/admin/render"
	"github.com/xensock/xensock/internal/admin/virt"
	"github.com/xensock/xensock/internal/cli"
)

// minInterval is how often processes bring their status up to date.
const minInterval = time.Second

func statusCommand() *cobra.Command {
	var (
		f                 hostFlags
		follow, asMetrics bool
		interval          time.Duration
		listen            string
	)
	cmd := &cobra.Command{
		Use:   "status [REGION...]",
		Short: "Show domains, who holds which pages, links and their traffic",
		Long: `Show the free space, the guests and their processes, and each link's path and
traffic. Run it on the host or in a guest. It changes nothing.

Without REGION, it looks at this guest's devices and at the regions that xsctl
attach has made on this host. Run it as root to see every user's processes.`,
		Example: "  xsctl status --watch\n  xsctl status /dev/shm/xensock\n  xsctl status --listen 127.0.0.1:9753",
		RunE: func(cmd *cobra.Command, args []string) error {
			src, err := f.sources(cmd, args)
			switch {
			case err != nil:
				return err
			case cmd.Flags().Changed("interval") && !follow:
				return cli.UsageError(cmd, errors.New("--interval goes with --watch"))
			case interval < minInterval:
				return fmt.Errorf("--interval must be %v or more, since processes report no more often", minInterval)
			}
			ctx, stop := cli.Interruptible(cmd.Context())
			defer stop()
			w := cmd.OutOrStdout()
			if cmd.Flags().Changed("listen") {
				return metrics.Serve(ctx, w, listen, src)
			} else if follow {
				return watchStatus(ctx, w, src, interval, f.asJSON)
			}
			s := src.Take(ctx)
			switch {
			case asMetrics:
				err = metrics.Write(w, s)
			case f.asJSON:
				err = render.JSON(w, render.SnapshotToJSON(s))
			default:
				err = render.Snapshot(w, s, inventory.Snapshot{})
			}
			if problems := s.Problems(); err == nil && len(problems) > 0 {
				return errors.New(strings.Join(problems, "\nxsctl: "))
			}
			return err
		},
	}
	f.addSourceFlags(cmd)
	cmd.Flags().BoolVarP(&follow, "watch", "w", false, "look again and again, and show each link's rate")
	cmd.Flags().DurationVar(&interval, "interval", 2*time.Second, "the time between two looks of --watch")
	cmd.Flags().BoolVar(&asMetrics, "prometheus", false, "print Prometheus metrics")
	cmd.Flags().StringVar(&listen, "listen", "", "serve those metrics at http://`ADDRESS`/metrics, to anyone who can reach it")
	cmd.MarkFlagsMutuallyExclusive("json", "prometheus", "listen")
	cmd.MarkFlagsMutuallyExclusive("watch", "prometheus", "listen")
	return cmd
}

func (f *hostFlags) sources(cmd *cobra.Command, regions []string) (src inventory.Sources, err error) {
	src = inventory.Sources{Paths: regions, Store: f.Store, Libvirt: f.address, RequireLibvirt: cmd.Flags().Changed("connect")}
	if src.RequireLibvirt {
		_, err = virt.ParseURI(f.uri)
	}
	return src, err
}

// watchStatus prints a snapshot at each interval. It goes on despite problems, since a region
// or libvirt may come back.
func watchStatus(ctx context.Context, w io.Writer, src inventory.Sources, interval time.Duration, asJSON bool) error {
	tick := time.NewTicker(interval)
	defer tick.Stop()
	var before inventory.Snapshot
	for {
		s := src.Take(ctx)
		if ctx.Err() != nil {
			return nil
		}
		var err error
		if asJSON {
			err = json.NewEncoder(w).Encode(render.SnapshotToJSON(s))
		} else {
			err = render.Frame(w, s, before)
		}
		if err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-tick.C:
			before = s
		}
	}
}
