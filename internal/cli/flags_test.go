package cli

import (
	"io"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

// execute runs a subcommand that has a flag of each type.
func execute(t *testing.T, stdout io.Writer, args ...string) (*cobra.Command, error) {
	cmd := &cobra.Command{Use: "sub", Run: func(*cobra.Command, []string) {}}
	f := cmd.Flags()
	f.Bool("bool", false, "")
	f.Duration("time", 0, "")
	f.Int("int", 0, "")
	f.Uint16("port", 0, "")
	f.Uint32("domain", 0, "")
	f.Uint64("rate", 0, "")
	f.IntSlice("list", nil, "")
	f.String("name", "", "")
	f.String("out", "", "a `FILE`")
	f.StringArray("region", nil, "a `PATH`")
	root := &cobra.Command{Use: "root"}
	root.AddCommand(cmd)
	return cmd, Execute(t.Context(), root, append([]string{"sub"}, args...), stdout, io.Discard)
}

func TestFlagsAsPeopleTypeThem(t *testing.T) {
	t.Setenv("HOME", "/home/ada")
	for arg, want := range map[string]string{
		"--bool": "true", "--bool=Yes": "true", "--bool=off": "false",
		"--time=30": "30s", "--time=2 min": "2m0s",
		"--int=010": "10", "--int= +8\r": "8", "--port=08080": "8080", "--domain=010": "10", "--rate=0100": "100",
		"--list=1, 010 64,": "[1,10,64]",
		"--name= Rack4\r":   "Rack4", "--name=~/x": "~/x",
		"--out=~/a b ": "/home/ada/a b ", "--out=-": "-", "--region=~/r": "[/home/ada/r]",
	} {
		cmd, err := execute(t, io.Discard, arg)
		name, _, _ := strings.Cut(arg[2:], "=")
		if got := cmd.Flag(name).Value.String(); got != want || err != nil {
			t.Errorf("%q gave %q, %v", arg, got, err)
		}
	}
}

func TestBadFlagsNameTheCure(t *testing.T) {
	for arg, cure := range map[string]string{
		"--bool=maybe": "yes or on", "--time=1,5": "90s", "--int=4,096": "plain digits", "--int=4k": "plain digits",
		"--rate=-1": "no minus sign", "--port=65536": "up to 65535", "--list=1-8": "1,64", "--list=": "1,64",
	} {
		_, err := execute(t, io.Discard, arg)
		name, _, _ := strings.Cut(arg, "=")
		if err == nil || !strings.Contains(err.Error(), name) || !strings.Contains(err.Error(), cure) {
			t.Errorf("%s gave %v", arg, err)
		}
	}
}

func TestTheHelpShowsNoEmptyDefault(t *testing.T) {
	var help strings.Builder
	_, err := execute(t, &help, "--help")
	if err != nil || !strings.Contains(help.String(), "--region PATH") || strings.Contains(help.String(), "default") {
		t.Errorf("%v:\n%s", err, &help)
	}
}
