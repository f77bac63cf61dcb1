package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/xensock/xensock/internal/admin/render"
	"github.com/xensock/xensock/internal/admin/virt"
)

// addPrintFlag gives attach the flag --print.
func addPrintFlag(cmd *cobra.Command, format *string) {
	cmd.Flags().StringVar(format, "print", "", "print the device in this `FORMAT`: qemu or libvirt")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("print", cobra.FixedCompletions([]string{"qemu", "libvirt"}, cobra.ShellCompDirectiveNoFileComp)))
}

// checkPrint checks the format and the arguments of attach --print.
func checkPrint(format string, args []string) error {
	switch {
	case format != "qemu" && format != "libvirt":
		return fmt.Errorf("--print takes qemu or libvirt, not %q", format)
	case len(args) > 0:
		return errors.New("--print changes no domain, so name none")
	}
	return nil
}

// printDevice does attach --print. Notes go to standard error, so that the output can be
// pasted.
func printDevice(cmd *cobra.Command, f *hostFlags, spec virt.RegionSpec, format string) error {
	report, err := virt.Prepare(f.Options, spec)
	if err != nil {
		return err
	}
	report.Notes = append(report.Notes, virt.EnableServices(report.Region, f.Options)...)
	text := strings.Join(report.Region.QEMUArgs(), " ")
	if format == "libvirt" {
		if text, err = report.Region.XML(); err != nil {
			return err
		}
	}
	if f.asJSON {
		return render.JSON(cmd.OutOrStdout(), struct {
			*virt.Report
			Text string `json:"text"`
		}{report, text})
	}
	for _, note := range report.Notes {
		cmd.PrintErrln(note)
	}
	_, err = fmt.Fprintln(cmd.OutOrStdout(), text)
	return err
}
