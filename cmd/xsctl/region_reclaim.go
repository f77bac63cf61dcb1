package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/admin/drain"
	"github.com/xensock/xensock/internal/base/bytesize"
	"github.com/xensock/xensock/internal/sys/machine"
)

func regionReclaim() *cobra.Command {
	var domain uint32
	var uuidFlag string
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "reclaim [PATH] [--domain N | --uuid UUID]",
		Short: "Free the pages of a guest that is dead",
		Long: `Clear and free the pages of a guest that is dead, and free its domain ID. With
neither flag, list the candidates. In a guest, PATH defaults to its first region.

A paused guest looks the same as a dead one, so ask the hypervisor first. A guest
that wakes up after this can still write to pages that others now use.`,
		Example: "  xsctl region reclaim /dev/shm/xensock --domain 2",
		Args:    withHint(cobra.MaximumNArgs(1)),
		RunE: func(cmd *cobra.Command, args []string) error {
			var wanted string
			var matches func(grant.GuestStatus) bool
			switch byDomain, byUUID := cmd.Flags().Changed("domain"), cmd.Flags().Changed("uuid"); {
			case byDomain && byUUID:
				return errors.New("give --domain or --uuid, not both")
			case byDomain:
				wanted = fmt.Sprintf("domain ID %d", domain)
				matches = func(g grant.GuestStatus) bool { return g.Domain == grant.DomainID(domain) }
			case byUUID:
				uuid, err := machine.ParseUUID(uuidFlag)
				if err != nil {
					return fmt.Errorf("--uuid: %w", err)
				}
				wanted = "UUID " + machine.FormatUUID(uuid)
				matches = func(g grant.GuestStatus) bool { return g.UUID == uuid && uuid != [16]byte{} }
			}
			path := optionalPath(args)
			status, err := drain.Inspect(path)
			if err != nil {
				return err
			}
			if matches == nil {
				status.Guests = slices.DeleteFunc(status.Guests, func(g grant.GuestStatus) bool { return g.Self })
				if asJSON {
					return printJSON(cmd.OutOrStdout(), map[string][]guestJSON{"candidates": regionToJSON(status).Guests})
				}
				return listCandidates(cmd, path, status)
			}
			i := slices.IndexFunc(status.Guests, matches)
			if i < 0 {
				return fmt.Errorf("region %s has no guest with %s (xsctl region status lists its guests)", status.Path, wanted)
			}
			dead := status.Guests[i]
			freed, err := grant.ReclaimGuest(status.Path, dead)
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), reclaimedJSON{regionToJSON(status).Guests[i], freed})
			}
			cmd.Printf("Reclaimed domain %d (%s): %s freed.\n", dead.Domain, nameText(dead), bytesize.Format(freed))
			if freed < dead.Held {
				cmd.Printf("Its peers still hold the other %s.\n", bytesize.Format(dead.Held-freed))
			}
			return nil
		},
	}
	cmd.Flags().Uint32Var(&domain, "domain", 0, "the dead guest's domain ID")
	cmd.Flags().StringVar(&uuidFlag, "uuid", "", "the dead guest's UUID")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

type reclaimedJSON struct {
	Guest guestJSON `json:"reclaimed"`
	Freed int64     `json:"freed_bytes"`
}

func listCandidates(cmd *cobra.Command, path string, status grant.RegionStatus) error {
	if len(status.Guests) == 0 {
		cmd.Printf("Region %s has no other guest, so there is nothing to reclaim.\n", status.Path)
		return nil
	}
	if err := writeGuests(cmd.OutOrStdout(), status.Guests); err != nil {
		return err
	}
	command := cmd.CommandPath()
	if path != "" {
		command += " " + path
	}
	cmd.Printf("\nNothing was reclaimed. If one of these guests is dead, and not just paused, run\n  %s --domain N\nwith its number from the first column.\n", command)
	return nil
}
