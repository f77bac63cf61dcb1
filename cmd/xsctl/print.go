package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/xensock/xensock/internal/admin/render"
	"github.com/xensock/xensock/internal/admin/virt"
)

// addPrintFlag gives attach the flag --print.
func addPrintFlag(cmd *cobra.Command, format *string) {
	cmd.Flags().StringVar(format, "print", "", "print the device in this `FORMAT`: proxmox, qemu or libvirt")
	var names []string
	for _, f := range virt.Formats {
		names = append(names, string(f))
	}
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("print", cobra.FixedCompletions(names, cobra.ShellCompDirectiveNoFileComp)))
}

// checkPrint checks the format and the arguments of attach --print.
func checkPrint(format string, args []string) error {
	_, err := virt.ParseFormat(format)
	switch {
	case err != nil:
		return fmt.Errorf("--print: %w", err)
	case len(args) > 0:
		return errors.New("--print changes no domain, so name none")
	}
	return nil
}

// printDevice does attach --print. Notes go to standard error, so that the output can be
// pasted.
func printDevice(cmd *cobra.Command, f *hostFlags, spec virt.RegionSpec, formatName string) error {
	format, err := virt.ParseFormat(formatName)
	if err != nil {
		return err
	}
	report, err := virt.Prepare(f.Options, spec, format)
	if err != nil {
		return err
	}
	report.Notes = append(report.Notes, virt.EnableServices(report.Region, f.Options)...)
	text, err := report.Region.Text(format)
	if err != nil {
		return err
	}
	if f.asJSON {
		return render.JSON(cmd.OutOrStdout(), struct {
			*virt.Report
			Text string `json:"text"`
		}{report, text})
	}
	if report.DryRun {
		cmd.PrintErrln(render.DryRunHeading)
	}
	for _, note := range report.Notes {
		cmd.PrintErrln(note)
	}
	_, err = fmt.Fprintln(cmd.OutOrStdout(), text)
	return err
}
