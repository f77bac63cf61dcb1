package vmtest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/base/advice"
	"github.com/xensock/xensock/internal/base/syncx"
	host "github.com/xensock/xensock/internal/sys/machine"
	"github.com/xensock/xensock/vmtest/internal/cache"
)

// chooseAccel turns Auto into KVM or TCG. Only a boot shows whether KVM works: in
// some nested virtual machines QEMU starts with it, and the guest never runs.
func chooseAccel(ctx context.Context, cfg Config, img *image, cacheDir string) (Accel, error) {
	if cfg.Accel == TCG || cfg.Accel == NestedKVM {
		return cfg.Accel, nil
	}
	// This is not remembered: it is quick to check, and easy to cure.
	dev, err := os.OpenFile("/dev/kvm", os.O_RDWR, 0)
	if err != nil {
		if cfg.Accel == KVM {
			return Auto, explainKVM(err)
		}
		cfg.progress("not using KVM: %v", err)
		return TCG, nil
	}
	dev.Close()

	record := trialRecord{path: filepath.Join(cacheDir, "kvm-trial"), subject: trialSubject(img)}
	return record.decide(ctx, cfg, func() error { return trialBoot(ctx, cfg, img) })
}

// explainKVM is for a failure to open /dev/kvm.
func explainKVM(err error) error {
	err = advice.For(fmt.Errorf("KVM is not available: %w", err), "join the kvm group, or use --accel tcg", os.ErrPermission)
	return advice.For(err, "enable virtualization and load the kvm module, or use --accel tcg", os.ErrNotExist, syscall.ENODEV, syscall.ENXIO)
}

// trialCPUTime is several times what a boot takes under KVM. Going on is pointless,
// because emulation would do better. The limit is not one of elapsed time, which
// also depends on how busy the machine is.
const trialCPUTime = 10 * time.Second

// trialBoot boots one small guest with KVM.
func trialBoot(ctx context.Context, cfg Config, img *image) error {
	cfg.Guests, cfg.Hosts, cfg.CPUs, cfg.Memory = 1, 1, 1, minMemory
	cfg.ExtraDevices, cfg.Accel, cfg.BootTimeout = nil, KVM, DefaultBootTimeout
	cfg.Hypervisor = QEMU // dom0's initramfs suits a plain guest too
	c := &Cluster{cfg: cfg, image: img}
	defer c.closeMachines()
	if err := c.assemble(); err != nil {
		return err
	}
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	// An emulated machine's CPU time stretches when the real machine is busy, and
	// there KVM beats a second emulator however long it takes.
	if !host.Processor().Emulated {
		g := c.Guests[0]
		go func() {
			if awaitCPUTime(ctx, g.qemuPID, trialCPUTime) {
				cause := fmt.Errorf("%w after %v of CPU time", errNoAnswer, trialCPUTime)
				giveUp(&BootError{Guest: g.Name, Err: cause, Console: g.Console()})
			}
		}()
	}
	return c.boot(ctx)
}

// qemuPID returns 0 until the guest has a QEMU on this machine.
func (g *Guest) qemuPID() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	if p, ok := g.machine.(*process); ok {
		return p.cmd.Process.Pid
	}
	return 0
}

// awaitCPUTime waits until a process has used so much, and reports false if ctx ends first.
func awaitCPUTime(ctx context.Context, pid func() int, limit time.Duration) bool {
	for syncx.Sleep(ctx, limit/100) {
		if pid := pid(); pid != 0 && cpuTimeOf(pid) >= limit {
			return true
		}
	}
	return false
}

// cpuTimeOf returns 0 for a process that is gone.
func cpuTimeOf(pid int) time.Duration {
	// This is the number that clock_getcpuclockid(3) gives.
	const scheduledTime = 2
	clock := int32(^pid<<3 | scheduledTime)
	var used unix.Timespec
	if unix.ClockGettime(clock, &used) != nil {
		return 0
	}
	return time.Duration(used.Nano())
}

// trialSubject describes the software that a trial's result holds for.
func trialSubject(img *image) string {
	var uts unix.Utsname
	_ = unix.Uname(&uts) // fails only for a bad pointer
	subject := fmt.Sprintln("CPU time", trialCPUTime, "host", unix.ByteSliceToString(uts.Nodename[:]), unix.ByteSliceToString(uts.Release[:]))
	for _, path := range []string{img.qemu, img.kernel.Image} {
		if info, err := os.Stat(path); err == nil {
			subject += fmt.Sprintln(path, info.ModTime().UTC().Format(time.RFC3339))
		}
	}
	return subject
}

// A trialRecord is a file that remembers which accelerator a trial boot chose. It begins with
// the trial's subject, so that it lapses when the software changes.
type trialRecord struct{ path, subject string }

// decide calls trial unless the answer is on record. Insisting on KVM overrules
// a recorded failure, whose cause may have passed.
func (r trialRecord) decide(ctx context.Context, cfg Config, trial func() error) (Accel, error) {
	unlock, err := cache.Lock(ctx, r.path)
	if err != nil {
		return Auto, err
	}
	defer unlock()
	switch known := r.read(); {
	case known == KVM:
		return KVM, nil
	case known == TCG && cfg.Accel == Auto:
		cfg.progress("not using KVM: an earlier trial boot failed (--accel kvm tries again)")
		return TCG, nil
	}

	cfg.progress("trying KVM, for up to %v of CPU time", trialCPUTime)
	failure := trial()
	if ctx.Err() != nil {
		return Auto, context.Cause(ctx)
	}
	if failure == nil {
		r.write(KVM)
		return KVM, nil
	}
	// Any other failure is quick to repeat, and may not be KVM's fault.
	if errors.Is(failure, errNoAnswer) {
		r.write(TCG)
	}
	if cfg.Accel == KVM {
		return Auto, fmt.Errorf("the trial boot with KVM failed (use --accel tcg): %w", failure)
	}
	cfg.progress("not using KVM: the trial boot failed")
	return TCG, nil
}

func (r trialRecord) write(a Accel) {
	// If this fails, the only cost is another trial.
	_ = os.WriteFile(r.path, []byte(r.subject+a.String()+"\n"), 0o644)
}

// read returns Auto if the record is missing, damaged or about other software.
func (r trialRecord) read() Accel {
	data, _ := os.ReadFile(r.path)
	name, ok := strings.CutPrefix(string(data), r.subject)
	if !ok {
		return Auto
	}
	accel, _ := ParseAccel(strings.TrimSpace(name))
	return accel
}
