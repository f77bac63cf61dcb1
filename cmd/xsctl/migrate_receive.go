package main

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/xensock/xensock/internal/admin/virt"
)

func migrateReceive() *cobra.Command {
	var f hostFlags
	cmd := &cobra.Command{
		Use:    virt.ServeCommand,
		Short:  "Do the destination's part of xsctl migrate, which runs this",
		Hidden: true,
		Args:   withHint(cobra.NoArgs),
		RunE: func(cmd *cobra.Command, _ []string) error {
			var request virt.Request
			if err := json.NewDecoder(cmd.InOrStdin()).Decode(&request); err != nil {
				return fmt.Errorf("no request on standard input: %w (only xsctl migrate runs this; its --remote-xsctl must pass input on)", err)
			}
			if err := request.Check(); err != nil {
				return err
			}
			if !cmd.Flags().Changed("connect") {
				f.uri = request.URI
			}
			f.asJSON = true
			return f.move(cmd, "", func(ctx context.Context, h *virt.Host) (*virt.Move, error) {
				return h.Serve(ctx, request, f.Options)
			})
		},
	}
	f.addConnection(cmd)
	return cmd
}
