package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/xensock/xensock/internal/base/bytesize"
	"github.com/xensock/xensock/internal/guest/component"
	"github.com/xensock/xensock/vmtest"
)

func runCommand() *cobra.Command {
	cfg := vmtest.Config{
		Guests: vmtest.DefaultGuests, Hosts: vmtest.DefaultHosts, CPUs: vmtest.DefaultCPUs,
		Memory: vmtest.DefaultMemory, RegionSize: vmtest.DefaultRegionSize,
	}
	var quiet bool
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND [ARG...]",
		Short: "Boot guests, run COMMAND in vm1, and remove them",
		Long: `Boot guests vm1, vm2 and so on, run COMMAND in vm1 as root, and remove them.

Guests see this machine's files read-only, and share the current directory
read-write. Those on one simulated host share a region, or are domains
of one Xen. COMMAND's input, output and exit status pass through; xsvm's own
failures give 125.`,
		Example: `  xsvm run -- mpirun --host vm1,vm2 --mca btl xensock,self ./app
  xsvm run --hypervisor xen -- mpirun --host vm1,vm2 ./app
  xsvm run --guests 3 --hosts 2 -- xsvm-rsh vm3 ip address`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New(`no command to run: give one after "--", as in "xsvm run -- hostname"`)
			}
			for _, flag := range []string{"region-size", "memory-device"} {
				if cfg.Hypervisor == vmtest.Xen && cmd.Flags().Changed(flag) {
					return errors.New("a Xen host has no region, because its guests grant pages to each other: leave out --" + flag)
				}
			}
			if !quiet {
				cfg.Progress = cmd.ErrOrStderr()
			}
			return run(cmd, cfg, args)
		},
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false) // flags after COMMAND are its own
	flags.Var(choice(&cfg.Hypervisor, "qemu|xen", vmtest.ParseHypervisor), "hypervisor", "what the guests run on")
	flags.Var(choice(&cfg.GuestType, "pv|pvh", vmtest.ParseGuestType), "guest-type", "type of the Xen guests")
	flags.StringArrayVar(&cfg.XenArgs, "xen-arg", nil, "add `OPTION` to Xen's command line (repeatable)")
	flags.Var(count(&cfg.Guests), "guests", "number of guests")
	flags.Var(count(&cfg.Hosts), "hosts", "number of simulated hosts, each with its own region or Xen")
	flags.Var(count(&cfg.CPUs), "cpus", "CPUs in each guest")
	flags.Var(size(&cfg.Memory), "memory", "memory in each guest")
	flags.Var(size(&cfg.RegionSize), "region-size", "size of each region, a power of two")
	flags.Var(choice(&cfg.MemoryDevice, "ivshmem|pmem|nvdimm", vmtest.ParseMemoryDevice), "memory-device", "how guests get the region; pmem and nvdimm are cached on every host")
	flags.Var(choice(&cfg.Accel, "auto|kvm|tcg|nested-kvm", vmtest.ParseAccel), "accel",
		"auto uses KVM if a trial boot works, and otherwise emulation (tcg); nested-kvm uses the KVM of an emulated host")
	flags.BoolVar(&cfg.NoNetwork, "no-network", false, "give the guests no network adapter")
	flags.BoolVarP(&quiet, "quiet", "q", false, "print no progress")
	return cmd
}

func run(cmd *cobra.Command, cfg vmtest.Config, args []string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cfg.BinDir = filepath.Dir(self)
	for _, setting := range os.Environ() {
		if strings.HasPrefix(setting, "OMPI_MCA_") {
			cfg.Env = append(cfg.Env, setting)
		}
	}

	ctx, cancel := interruptible(cmd.Context())
	defer cancel()
	if advice := component.Missing(ctx, cfg.BinDir, args); advice != "" {
		fmt.Fprintln(cmd.ErrOrStderr(), "xsvm:", advice)
	}
	cluster, err := vmtest.Boot(ctx, cfg)
	if err != nil {
		return err
	}
	defer cluster.Close()

	vm1 := cluster.Guests[0]
	// Otherwise mpirun would wait 15 minutes for a guest that has died.
	if out, err := vm1.Output(ctx, "sh", "-c", "echo 4 > /proc/sys/net/ipv4/tcp_retries2"); err != nil {
		return fmt.Errorf("setting up vm1: %w: %s", err, out)
	}
	err = vm1.Run(ctx, vmtest.Cmd{Args: args, Stdin: cmd.InOrStdin(), Stdout: cmd.OutOrStdout(), Stderr: cmd.ErrOrStderr()})
	if exit, ok := errors.AsType[*vmtest.ExitError](err); ok {
		return exitStatus(exit.Status)
	}
	if errors.Is(err, vmtest.ErrGuestDown) {
		if text := strings.TrimSpace(vm1.Console()); text != "" {
			return fmt.Errorf("%w; its console follows\n%s", err, text)
		}
	}
	return err
}

// Counts and sizes refuse zero, which vmtest would take to mean the default.

func parseCount(s string) (int, error) {
	n, err := strconv.Atoi(s)
	if err != nil || n < 1 {
		return 0, errors.New("use a whole number, 1 or more")
	}
	return n, nil
}

func parseSize(s string) (int64, error) {
	n, err := bytesize.Parse(s)
	if err == nil && n == 0 {
		err = errors.New("use a size above zero, such as 512M")
	}
	return n, err
}

// A typedFlag is a pflag.Value that is made of a parser and a formatter.
type typedFlag[T any] struct {
	value  *T
	syntax string // stands for the value in the help
	parse  func(string) (T, error)
	format func(T) string
}

func count(value *int) pflag.Value { return typedFlag[int]{value, "N", parseCount, strconv.Itoa} }

func size(value *int64) pflag.Value {
	return typedFlag[int64]{value, "SIZE", parseSize, bytesize.Format}
}

func choice[T fmt.Stringer](value *T, words string, parse func(string) (T, error)) pflag.Value {
	return typedFlag[T]{value, words, parse, T.String}
}

func (f typedFlag[T]) Type() string   { return f.syntax }
func (f typedFlag[T]) String() string { return f.format(*f.value) }

func (f typedFlag[T]) Set(s string) (err error) {
	*f.value, err = f.parse(s)
	return err
}
