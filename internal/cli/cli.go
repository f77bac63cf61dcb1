// Package cli is what xensock's commands have in common: a version, and manual pages.
package cli

import (
	"os"
	"path/filepath"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// packaged is set by the linker, in "make package".
var packaged string

// version is the package's, or else the one that Go has recorded for the module.
func version() string {
	if packaged != "" {
		return packaged
	} else if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

// Equip gives a root command --version, and the hidden command "man DIR".
func Equip(root *cobra.Command) {
	root.Version = version()
	root.AddCommand(&cobra.Command{
		Use:    "man DIR",
		Short:  "Write a manual page for each command into DIR",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			if err := os.MkdirAll(args[0], 0o755); err != nil {
				return err
			}
			return writePages(root, args[0])
		},
	})
}

func writePages(cmd *cobra.Command, dir string) error {
	for _, child := range documented(cmd) {
		if err := writePages(child, dir); err != nil {
			return err
		}
	}
	return os.WriteFile(filepath.Join(dir, pageName(cmd)+".1"), manPage(cmd), 0o644)
}
