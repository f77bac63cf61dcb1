package main

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/xensock/xensock/internal/admin/render"
	"github.com/xensock/xensock/internal/sys/machine"
	"github.com/xensock/xensock/internal/sys/xen"
)

var validHostID = regexp.MustCompile(`^[A-Za-z0-9._:-]{1,64}$`)

func xenHostID() *cobra.Command {
	var id string
	var f hostIDFlags
	cmd := &cobra.Command{
		Use:   "host-id [--set VALUE] [DOMAIN...]",
		Short: "Tell guests which host they are on, or print that in a guest",
		Long: `In dom0, give a host ID to the domains named, by name or number, or to all that
are running. In a guest, print the ID that it was given.

Guests with the same host ID prefer xensock to other networks. A guest can read
its ID but not change it, and loses it when it reboots or leaves the host.`,
		Example: "  xsctl xen host-id\n  xsctl xen host-id --set rack4-node2 vm1 vm2",
		RunE: func(cmd *cobra.Command, args []string) error {
			set := cmd.Flags().Changed("set")
			if set && !validHostID.MatchString(id) {
				return fmt.Errorf("--set: %q is no host ID: use 1 to 64 letters, digits and . _ : -", id)
			}
			if !xen.Present() {
				return errors.New("this machine is not a Xen domain (run this in dom0, or in a guest)")
			}
			store, err := xen.OpenStore()
			if err != nil {
				return err
			}
			defer store.Close()
			self, err := store.Self()
			switch {
			case err != nil:
				return err
			case self != 0 && (set || len(args) > 0):
				return fmt.Errorf("only dom0 can set a host ID, and this is domain %d", self)
			case self != 0:
				return f.print(cmd, store, self)
			case !set:
				if id, err = defaultHostID(); err != nil {
					return err
				}
			}
			return f.set(cmd, store, id, args)
		},
	}
	cmd.Flags().StringVar(&id, "set", "", "the ID to give (default: a hash of this host's UUID and machine ID)")
	cmd.Flags().BoolVar(&f.asJSON, "json", false, "print JSON")
	cmd.Flags().BoolVar(&f.dryRun, "dry-run", false, "say what would change, and change nothing")
	return cmd
}

type hostIDFlags struct{ asJSON, dryRun bool }

type hostIDJSON struct {
	HostID  string       `json:"host_id"`
	Domains []xen.Domain `json:"domains"`
	DryRun  bool         `json:"dry_run"`
}

func (f hostIDFlags) print(cmd *cobra.Command, store *xen.Store, self xen.Domain) error {
	id, err := store.HostID()
	if err != nil {
		return err
	}
	if id == "" {
		return fmt.Errorf("this guest has no host ID (in dom0, run: xsctl xen host-id %d)", self)
	}
	if f.asJSON {
		return render.JSON(cmd.OutOrStdout(), hostIDJSON{id, []xen.Domain{self}, f.dryRun})
	}
	cmd.Println(id)
	return nil
}

// defaultHostID hashes both the host's UUID and its machine ID, because cloned hosts share a
// machine ID, and cheap boards share a UUID. The hash keeps both from the guests.
func defaultHostID() (string, error) {
	uuid, hasUUID := machine.UUID()
	text, _ := os.ReadFile("/etc/machine-id")
	machineID := strings.TrimSpace(string(text))
	if !hasUUID && machineID == "" {
		return "", errors.New("this host has neither a UUID nor /etc/machine-id (choose an ID with --set)")
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "xensock host ID %x %s", uuid, machineID))
	return fmt.Sprintf("%x", sum[:16]), nil
}

func (f hostIDFlags) set(cmd *cobra.Command, store *xen.Store, id string, wanted []string) error {
	running, err := store.Running()
	if err != nil {
		return err
	}
	chosen, err := chooseDomains(running, wanted)
	if err != nil {
		return err
	}
	report := hostIDJSON{id, []xen.Domain{}, f.dryRun}
	for _, d := range chosen {
		verb := "would get"
		if !f.dryRun {
			if err := store.SetHostID(d.ID, id); err != nil {
				return err
			}
			verb = "has"
		}
		report.Domains = append(report.Domains, d.ID)
		if !f.asJSON {
			cmd.Printf("Domain %d (%s) %s host ID %s.\n", d.ID, d.Name, verb, id)
		}
	}
	if f.asJSON {
		return render.JSON(cmd.OutOrStdout(), report)
	}
	return nil
}

// chooseDomains picks the wanted domains, or all if none is named. Like xl, it tries a number
// as an ID before it tries it as a name.
func chooseDomains(running []xen.Guest, wanted []string) ([]xen.Guest, error) {
	if len(wanted) == 0 {
		return running, nil
	}
	var chosen []xen.Guest
	for _, word := range wanted {
		i := slices.IndexFunc(running, func(d xen.Guest) bool { return strconv.Itoa(int(d.ID)) == word })
		if i < 0 {
			i = slices.IndexFunc(running, func(d xen.Guest) bool { return d.Name == word })
		}
		if i < 0 {
			return nil, fmt.Errorf("no domain %q is running, so nothing was set (xl list shows those that are)", word)
		}
		chosen = append(chosen, running[i])
	}
	return chosen, nil
}
