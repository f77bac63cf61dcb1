package main

import (
	"encoding/json"

	"github.com/spf13/cobra"

	"github.com/xensock/xensock/internal/admin/virt"
	"github.com/xensock/xensock/internal/cli"
)

func watch() *cobra.Command {
	var f hostFlags
	cmd := &cobra.Command{
		Use:   "watch",
		Short: "Free the pages of libvirt domains as they stop",
		Long: `Follow libvirt's events, and free the pages of each domain that has stopped for
good. Those of a paused or saved domain are never freed.

This runs until it is interrupted, and waits for libvirt whenever that is away.
xensock-watch.service runs it under systemd.`,
		Args: withHint(cobra.NoArgs),
		RunE: func(cmd *cobra.Command, _ []string) error {
			address, err := f.address()
			if err != nil {
				return err
			}
			ctx, stop := cli.Interruptible(cmd.Context())
			defer stop()
			w := virt.Watcher{Address: address, Store: f.Store, DryRun: f.DryRun, Say: func(e virt.Event) {
				if f.asJSON {
					_ = json.NewEncoder(cmd.OutOrStdout()).Encode(e) // a full log must not stop the work
				} else {
					cmd.Println(e.Message)
				}
			}}
			w.Run(ctx)
			return nil
		},
	}
	f.addConnection(cmd)
	return cmd
}
